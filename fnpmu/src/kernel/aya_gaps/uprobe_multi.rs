//! The probe programs, loaded for `uprobe_multi` links against the maps that aya created.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};
use aya_obj::{Function, Object};
use fnpmu_common::Cookie;

use super::bpf_descriptor;
use crate::binary::FileOffset;
use crate::kernel::maps::map_data;
use crate::kernel::prober::{Program, Uprobe};

/// A relocated object takes 3 MiB, so none is kept. Each program is relocated when it is loaded.
pub struct UprobeMulti {
    object: &'static [u8],
    /// The descriptors of the object's maps, which aya owns, by name.
    maps: HashMap<String, RawFd>,
    btf: OwnedFd,
    loaded: HashMap<Program, OwnedFd>,
}

impl UprobeMulti {
    /// `ebpf` must be loaded from `object`. Returns `None` if the kernel has no `uprobe_multi` that
    /// works.
    pub fn new(ebpf: &Ebpf, object: &'static [u8]) -> Result<Option<Self>> {
        if std::env::var_os("FNPMU_NO_UPROBE_MULTI").is_some() {
            return Ok(None);
        }
        let mut parsed = Object::parse(object)?;
        let features = aya::features()
            .btf()
            .context("the kernel has no BTF support")?;
        let btf = parsed
            .fixup_and_sanitize_btf(features)?
            .context("the BPF object has no BTF")?;
        let btf = load_btf(&btf.to_bytes()).context("cannot load the programs' types")?;
        let descriptor = |name: String| {
            let fd = map_data(ebpf, &name)?.fd().as_fd().as_raw_fd();
            Ok((name, fd))
        };
        let mut multi = Self {
            object,
            maps: parsed
                .maps
                .into_keys()
                .map(descriptor)
                .collect::<Result<_>>()?,
            btf,
            loaded: HashMap::new(),
        };
        Ok(multi.works().then_some(multi))
    }

    /// Tests the kernel by its errors (`bpf_uprobe_multi_link_attach` in kernel/trace/bpf_trace.c).
    /// One that has the link type rejects a directory with `EBADF`. The first releases fired only
    /// in a process's main thread, and the fix for that also rejects a negative PID with `EINVAL`.
    fn works(&mut self) -> bool {
        let mut error = |pid| {
            self.load(Program::Empty).ok()?;
            let point = Uprobe {
                offset: FileOffset(0),
                semaphore: None,
                cookie: Cookie(0),
            };
            let link = self.link(Program::Empty, c"/", &[point], false, pid);
            link.err()?.raw_os_error()
        };
        error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
    }

    pub fn load(&mut self, program: Program) -> Result<()> {
        if !self.loaded.contains_key(&program) {
            let mut object = Object::parse(self.object)?;
            let code = self.relocate(&mut object, program)?;
            let loaded = load_multi_program(&code, &object.license, self.btf.as_fd())?;
            self.loaded.insert(program, loaded);
        }
        Ok(())
    }

    /// Returns the code of `program`, with the functions that it calls.
    fn relocate(&self, object: &mut Object, program: Program) -> Result<Function> {
        let maps = std::mem::take(&mut object.maps);
        let maps = maps
            .iter()
            .map(|(name, map)| (&**name, self.maps[name], map));
        let sections = object.functions.keys().map(|&(section, _)| section);
        let sections = sections.collect();
        object.relocate_maps(maps, &sections)?;
        object.programs.retain(|name, _| name == program.name());
        let key = object.programs[program.name()].function_key();
        object.relocate_calls(&sections)?;
        let code = object.functions.remove(&key);
        code.context("the BPF object lacks its code")
    }

    /// Attaches `program`, which must be loaded, at all `points`. `pid` 0 is every process.
    pub fn link(
        &self,
        program: Program,
        path: &CStr,
        points: &[Uprobe],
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
        let column = |field: fn(&Uprobe) -> u64| points.iter().map(field).collect::<Vec<u64>>();
        let (offsets, cookies) = (
            column(|uprobe| uprobe.offset.0),
            column(|uprobe| uprobe.cookie.0),
        );
        let semaphores = column(|uprobe| uprobe.semaphore.map_or(0, |offset| offset.0));
        let mut attr = Attr {
            prog_fd: self.loaded[&program].as_raw_fd() as u32,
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
}

fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Attr {
        btf: *const u8,
        log_buf: u64,
        btf_size: u32,
        log_size: u32,
    }
    let mut attr = Attr {
        btf: btf.as_ptr(),
        log_buf: 0,
        btf_size: btf.len() as u32,
        log_size: 0,
    };
    // SAFETY: the address and size are the slice's.
    unsafe { bpf_descriptor(bpf_cmd::BPF_BTF_LOAD, &mut attr) }
}

/// Loads a relocated program. It can be linked as `uprobe_multi` only if it is loaded as that.
fn load_multi_program(code: &Function, license: &CStr, btf: BorrowedFd) -> io::Result<OwnedFd> {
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
    // The callbacks of `bpf_loop` need these records (`check_ld_imm` in kernel/bpf/verifier.c).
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
            // A pending signal makes the verifier give up (`do_check` in kernel/bpf/verifier.c).
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
}
