//! The probe programs, loaded for `uprobe_multi` against the maps that aya created.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya_obj::Object;
use fnpmu_common::Cookie;

use super::instance::OBJECT;
use super::prober::{Program, Spot};
use super::sys;
use super::table::map_data;
use crate::binary::FileOffset;

pub struct Multi {
    object: Object,
    btf: OwnedFd,
    loaded: HashMap<Program, OwnedFd>,
}

impl Multi {
    /// `None` where the kernel has no `uprobe_multi` that can be trusted.
    pub fn new(ebpf: &Ebpf) -> Result<Option<Self>> {
        let mut object = Object::parse(OBJECT)?;
        let features = aya::features()
            .btf()
            .context("the kernel has no BTF support")?;
        let btf = object
            .fixup_and_sanitize_btf(features)?
            .context("the BPF object has no BTF")?;
        let btf = sys::load_btf(&btf.to_bytes()).context("cannot load the programs' types")?;

        let maps = std::mem::take(&mut object.maps);
        let maps = maps
            .iter()
            .map(|(name, map)| {
                Ok((
                    name.as_str(),
                    map_data(ebpf, name)?.fd().as_fd().as_raw_fd(),
                    map,
                ))
            })
            .collect::<Result<Vec<_>>>()?;
        let code = object
            .functions
            .keys()
            .map(|(section, _)| *section)
            .collect();
        object.relocate_maps(maps.into_iter(), &code)?;
        object.relocate_calls(&code)?;

        let mut multi = Self {
            object,
            btf,
            loaded: HashMap::new(),
        };
        Ok(multi.works().then_some(multi))
    }

    /// A kernel that has the link type rejects a directory with `EBADF`. Its first releases
    /// fired only in a process's main thread; the fix for that also began to reject a negative
    /// PID, before looking at the path.
    fn works(&mut self) -> bool {
        let mut error = |pid| {
            self.load(Program::Empty).ok()?;
            self.link(
                Program::Empty,
                c"/",
                &[(FileOffset(0), Cookie(0)).into()],
                false,
                pid,
            )
            .err()?
            .raw_os_error()
        };
        error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
    }

    pub fn load(&mut self, program: Program) -> Result<()> {
        if !self.loaded.contains_key(&program) {
            let code = &self.object.functions[&self.object.programs[program.name()].function_key()];
            let loaded = sys::load_multi_program(code, &self.object.license, self.btf.as_fd())?;
            self.loaded.insert(program, loaded);
        }
        Ok(())
    }

    /// `program` must have been loaded.
    pub fn link(
        &self,
        program: Program,
        path: &CStr,
        points: &[Spot],
        at_return: bool,
        pid: u32,
    ) -> io::Result<OwnedFd> {
        sys::link_uprobe_multi(self.loaded[&program].as_fd(), path, points, at_return, pid)
    }
}
