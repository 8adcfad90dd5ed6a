//! The daemon's side of the [`FunctionState`]s, which are kept in pages that it maps.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result};
use aya::maps::{ArrayOfMaps, MapData};
use aya_obj::generated::{BPF_F_MMAPABLE, bpf_map_type};
use fnpmu_common::{FunctionId, FunctionState};

use super::aya_gaps::MappedArray;
use super::lock;

/// Most targets have few functions, and need only the first page.
pub struct FunctionStates {
    directory: Mutex<ArrayOfMaps<MapData>>,
    pages: [OnceLock<MappedArray>; FunctionState::PAGES as usize],
}

impl FunctionStates {
    pub fn new(directory: ArrayOfMaps<MapData>) -> Result<Self> {
        let states = Self {
            directory: Mutex::new(directory),
            pages: Default::default(),
        };
        states.make_room(FunctionId::NONE)?;
        Ok(states)
    }

    /// Adds the page of `id`, unless it is there. Adding one waits for an RCU grace period
    /// (`maybe_wait_bpf_programs` in kernel/bpf/syscall.c).
    pub fn make_room(&self, id: FunctionId) -> Result<()> {
        let index = id.0 / FunctionState::PER_PAGE;
        let page = &self.pages[index as usize];
        if page.get().is_some() {
            return Ok(());
        }
        let mut directory = lock(&self.directory);
        if page.get().is_none() {
            let added = add_page(&mut directory, index);
            let _ = page.set(added.context("cannot enlarge the BPF map FUNCTIONS")?);
        }
        Ok(())
    }

    /// The word that lies `offset` bytes into the state of `id`, or `None` if it has no page yet.
    pub fn word(&self, id: FunctionId, offset: usize) -> Option<&AtomicU64> {
        let page = self.pages[(id.0 / FunctionState::PER_PAGE) as usize].get()?;
        Some(page.word(id.0 % FunctionState::PER_PAGE, offset))
    }
}

fn add_page(directory: &mut ArrayOfMaps<MapData>, index: u32) -> Result<MappedArray> {
    let definition = aya_obj::Map::new_from_params(
        bpf_map_type::BPF_MAP_TYPE_ARRAY as u32,
        size_of::<u32>() as u32,
        size_of::<FunctionState>() as u32,
        FunctionState::PER_PAGE,
        BPF_F_MMAPABLE,
    );
    let page = MapData::create(definition, "FUNCTION_PAGE", None)?;
    let mapped = MappedArray::new::<FunctionState>(&page)?;
    directory.set(index, &page, 0)?;
    Ok(mapped)
}
