//! Resolves CPU vendors' event names through libpfm4, where it is installed.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::{LazyLock, Mutex, PoisonError};

use libloading::Library;
use perf_event_open_sys::bindings::perf_event_attr;

use super::Encoding;

const PFM_OS_PERF_EVENT: c_int = 1;
/// `PFM_PLM0 | PFM_PLM3`.
const KERNEL_AND_USER: c_int = 0x9;
const PFM_ERR_NOTFOUND: c_int = -4;
const PFM_PMU_TYPE_CORE: c_int = 1;
/// More than any version's `PFM_PMU_MAX`.
const PMU_IDS: c_int = 2048;

/// The library, behind a lock because it does not promise to be thread-safe.
static LIBPFM: LazyLock<Option<Mutex<Libpfm>>> = LazyLock::new(|| Libpfm::load().map(Mutex::new));

pub enum Lookup {
    Found(Encoding),
    /// The event exists, but not as it was written.
    Invalid(String),
    Unknown,
    /// The library has no table for this CPU's own events.
    UnknownCpu,
    NotInstalled,
}

pub fn look_up(name: &str) -> Lookup {
    match (&*LIBPFM, CString::new(name)) {
        (None, _) => Lookup::NotInstalled,
        (_, Err(_)) => Lookup::Unknown,
        (Some(library), Ok(name)) => {
            let library = library.lock().unwrap_or_else(PoisonError::into_inner);
            library.encode(&name)
        }
    }
}

/// Spells a name as perf does: in lower case, and with a dot, not a colon, before the unit mask.
pub fn canonical(name: &str) -> String {
    let mut name = name.to_lowercase();
    let event = name.find("::").map_or(0, |at| at + 2);
    let Some(at) = name[event..].find([':', '.']).map(|at| event + at) else {
        return name;
    };
    let mask = name[at + 1..].split(':').next().unwrap_or_default();
    if !mask.contains('=') {
        name.replace_range(at..=at, ".");
    }
    name
}

/// libpfm4's `pfm_perf_encode_arg_t`.
#[repr(C)]
struct EncodeArgument {
    attr: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    /// 0 asks for the first version of this layout.
    size: usize,
    index_cpu_flags_padding: [c_int; 4],
}

/// libpfm4's `pfm_pmu_info_t`.
#[repr(C)]
#[derive(Default)]
struct PmuInfo {
    name: *const c_char,
    description: *const c_char,
    size: usize,
    id: c_int,
    kind: c_int,
    counts: [c_int; 5],
    /// The lowest bit says that the machine has this PMU.
    flags: u32,
}

struct Libpfm {
    describe_pmu: unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int,
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, *mut EncodeArgument) -> c_int,
    describe_error: unsafe extern "C" fn(c_int) -> *const c_char,
    _loaded: Library,
}

#[expect(unsafe_code, reason = "calls a C library that is loaded at run time")]
impl Libpfm {
    fn load() -> Option<Self> {
        // SAFETY: the types are those of the library's header, which its SONAME keeps stable, and
        // the function pointers live no longer than the library beside them.
        unsafe {
            let library = Library::new("libpfm.so.4").ok()?;
            let initialize: unsafe extern "C" fn() -> c_int =
                *library.get("pfm_initialize").ok()?;
            if initialize() != 0 {
                return None;
            }
            Some(Self {
                encode: *library.get("pfm_get_os_event_encoding").ok()?,
                describe_error: *library.get("pfm_strerror").ok()?,
                describe_pmu: *library.get("pfm_get_pmu_info").ok()?,
                _loaded: library,
            })
        }
    }

    /// For an Intel CPU that it does not know, the library has only `ix86arch`'s few events.
    fn knows_the_cpu(&self) -> bool {
        (0..PMU_IDS).any(|id| {
            let mut pmu = PmuInfo::default();
            // SAFETY: the library checks the id, and on success sets the name to a static string.
            unsafe {
                (self.describe_pmu)(id, &raw mut pmu) == 0
                    && (pmu.kind, pmu.flags & 1) == (PFM_PMU_TYPE_CORE, 1)
                    && CStr::from_ptr(pmu.name) != c"ix86arch"
            }
        })
    }

    fn encode(&self, name: &CStr) -> Lookup {
        let mut attr = perf_event_attr::default();
        let mut argument = EncodeArgument {
            attr: &raw mut attr,
            full_name: ptr::null_mut(),
            size: 0,
            index_cpu_flags_padding: [0; 4],
        };
        // SAFETY: every pointer is valid during the call, and the library keeps none of them.
        let status = unsafe {
            (self.encode)(
                name.as_ptr(),
                KERNEL_AND_USER,
                PFM_OS_PERF_EVENT,
                &raw mut argument,
            )
        };
        match status {
            0 if attr.exclude_user() != 0 || attr.exclude_kernel() != 0 => {
                Lookup::Invalid("put u and k last, as in EVENT:c=1:u".into())
            }
            0 => Lookup::Found(Encoding {
                r#type: attr.type_,
                config: attr.config,
                config1: attr.config1,
                config2: attr.config2,
                ..Encoding::default()
            }),
            PFM_ERR_NOTFOUND if self.knows_the_cpu() => Lookup::Unknown,
            PFM_ERR_NOTFOUND => Lookup::UnknownCpu,
            _ => {
                // SAFETY: `pfm_strerror` returns a static string for any code.
                let text = unsafe { CStr::from_ptr((self.describe_error)(status)) };
                Lookup::Invalid(format!("libpfm4 says: {}", text.to_string_lossy()))
            }
        }
    }
}
