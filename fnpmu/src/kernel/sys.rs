//! The `bpf` system call, for what aya 0.14 lacks: `uprobe_multi`, batched reads, counters in a
//! perf-event array, and map values that are not `Copy`. Layouts follow `linux/bpf.h`.

#![expect(unsafe_code, reason = "the system call takes raw pointers")]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::Function;
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};

use super::prober::Spot;

/// # Safety
///
/// `attr` must be a prefix of the command's part of `union bpf_attr`, with zeroed padding, and
/// each address in it must be valid for what the command does with it.
unsafe fn bpf<A>(command: bpf_cmd, attr: &mut A) -> io::Result<i32> {
    let attr = std::ptr::from_mut(attr);
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command as i32, attr, size_of::<A>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`bpf`], and the command must return a descriptor.
unsafe fn bpf_descriptor<A>(command: bpf_cmd, attr: &mut A) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise, and nothing else owns a new descriptor.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// A map, with the sizes that the kernel will read and write.
pub struct RawMap {
    fd: OwnedFd,
    key_size: usize,
    value_size: usize,
}

impl RawMap {
    pub fn new(map: &aya::maps::MapData) -> anyhow::Result<Self> {
        use std::os::fd::AsFd;
        let info = map.info()?;
        Ok(Self {
            fd: map.fd().as_fd().try_clone_to_owned()?,
            key_size: info.key_size() as usize,
            value_size: info.value_size() as usize,
        })
    }

    pub fn sizes(&self) -> (usize, usize) {
        (self.key_size, self.value_size)
    }

    /// Runs a command on one element. `Ok(false)` means that there is no such key.
    pub fn element(&self, command: Element, key: &[u8], value: &mut [u8]) -> io::Result<bool> {
        let (command, value_size) = match command {
            Element::Lookup => (bpf_cmd::BPF_MAP_LOOKUP_ELEM, self.value_size),
            Element::Take => (bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_ELEM, self.value_size),
            Element::Update => (bpf_cmd::BPF_MAP_UPDATE_ELEM, self.value_size),
            Element::Delete => (bpf_cmd::BPF_MAP_DELETE_ELEM, 0),
        };
        assert_eq!((key.len(), value.len()), (self.key_size, value_size));
        let value = if value.is_empty() {
            0
        } else {
            value.as_mut_ptr() as u64
        };
        #[repr(C)]
        struct Attr([u32; 2], [u64; 3]);
        let mut attr = Attr(
            [self.fd.as_raw_fd() as u32, 0],
            [key.as_ptr() as u64, value, 0],
        );
        // SAFETY: both buffers have the map's sizes, and no map here has per-CPU values.
        match unsafe { bpf(command, &mut attr) } {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Fills the buffers with the next elements of a hash map, and returns how many there are.
    /// `cursor` starts as `Some(0)`, and becomes `None` at the end.
    pub fn batch(
        &self,
        cursor: &mut Option<u32>,
        keys: &mut [u8],
        values: &mut [u8],
    ) -> io::Result<usize> {
        #[repr(C)]
        struct Attr {
            in_batch: u64,
            out_batch: u64,
            keys: u64,
            values: u64,
            count: u32,
            map_fd: u32,
        }
        let Some(from) = *cursor else { return Ok(0) };
        let mut next = 0u32;
        let mut attr = Attr {
            in_batch: (&raw const from) as u64,
            out_batch: (&raw mut next) as u64,
            keys: keys.as_mut_ptr() as u64,
            values: values.as_mut_ptr() as u64,
            count: (keys.len() / self.key_size).min(values.len() / self.value_size) as u32,
            map_fd: self.fd.as_raw_fd() as u32,
        };
        // SAFETY: the buffers hold `count` elements, and a hash map's cursor is a bucket number.
        *cursor = match unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attr) } {
            Ok(_) => Some(next),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        Ok(attr.count as usize)
    }
}

#[derive(Clone, Copy)]
pub enum Element {
    Lookup,
    Take,
    Update,
    Delete,
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Attr([u64; 2], [u32; 2]);
    let mut attr = Attr([btf.as_ptr() as u64, 0], [btf.len() as u32, 0]);
    // SAFETY: the address and size are the slice's.
    unsafe { bpf_descriptor(bpf_cmd::BPF_BTF_LOAD, &mut attr) }
}

/// Loads a relocated program for `uprobe_multi`, which must be declared at this point.
pub fn load_multi_program(code: &Function, license: &CStr, btf: BorrowedFd) -> io::Result<OwnedFd> {
    #[repr(C)]
    #[derive(Default)]
    struct Attr {
        prog_type: u32,
        insn_cnt: u32,
        insns: u64,
        license: u64,
        log_and_flags: [u64; 3],
        prog_name: [u8; 16],
        prog_ifindex: u32,
        expected_attach_type: u32,
        prog_btf_fd: u32,
        func_info_rec_size: u32,
        func_info: u64,
        func_info_cnt: u32,
        line_info_rec_size: u32,
    }
    // The verifier wants these records for the callbacks of `bpf_loop`.
    let functions = code.func_info.func_info_bytes();
    let mut attr = Attr {
        prog_type: bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32,
        insn_cnt: code.instructions.len() as u32,
        insns: code.instructions.as_ptr() as u64,
        license: license.as_ptr() as u64,
        expected_attach_type: bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32,
        prog_btf_fd: btf.as_raw_fd() as u32,
        func_info_rec_size: code.func_info_rec_size as u32,
        func_info: functions.as_ptr() as u64,
        func_info_cnt: code.func_info.len() as u32,
        ..Attr::default()
    };
    let name = &code.name.as_bytes()[..code.name.len().min(15)];
    attr.prog_name[..name.len()].copy_from_slice(name);
    loop {
        // SAFETY: every address is of a buffer that outlives the call, with its count beside it.
        match unsafe { bpf_descriptor(bpf_cmd::BPF_PROG_LOAD, &mut attr) } {
            // The verifier gives up when a signal is pending.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
}

/// Runs `program` whenever the perf event fires.
pub fn link_perf_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Attr([u32; 4], u64);
    let (program, event) = (program.as_raw_fd() as u32, event.as_raw_fd() as u32);
    let kind = bpf_attach_type::BPF_PERF_EVENT as u32;
    // SAFETY: it holds no address.
    unsafe {
        bpf_descriptor(
            bpf_cmd::BPF_LINK_CREATE,
            &mut Attr([program, event, kind, 0], cookie),
        )
    }
}

/// Places a probe at each spot. `pid` 0 is every process.
pub fn link_uprobe_multi(
    program: BorrowedFd,
    path: &CStr,
    points: &[Spot],
    at_return: bool,
    pid: u32,
) -> io::Result<OwnedFd> {
    #[repr(C)]
    #[derive(Default)]
    struct Attr {
        prog_fd: u32,
        target_fd: u32,
        attach_type: u32,
        link_flags: u32,
        path: u64,
        offsets: u64,
        ref_ctr_offsets: u64,
        cookies: u64,
        count: u32,
        flags: u32,
        pid: u32,
        padding: u32,
    }
    let column = |field: fn(&Spot) -> u64| points.iter().map(field).collect::<Vec<u64>>();
    let (offsets, cookies) = (column(|spot| spot.offset.0), column(|spot| spot.cookie.0));
    let semaphores = column(|spot| spot.semaphore.map_or(0, |offset| offset.0));
    let mut attr = Attr {
        prog_fd: program.as_raw_fd() as u32,
        attach_type: bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32,
        path: path.as_ptr() as u64,
        offsets: offsets.as_ptr() as u64,
        ref_ctr_offsets: semaphores.as_ptr() as u64,
        cookies: cookies.as_ptr() as u64,
        count: points.len() as u32,
        flags: at_return.into(),
        pid,
        ..Attr::default()
    };
    // SAFETY: the path is terminated, and each array has `count` words.
    unsafe { bpf_descriptor(bpf_cmd::BPF_LINK_CREATE, &mut attr) }
}
