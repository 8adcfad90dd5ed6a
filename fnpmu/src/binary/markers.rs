//! USDT markers, from the notes that `sys/sdt.h` leaves in a file.

use std::fmt;

use object::LittleEndian;

use super::elf::{Elf, Notes};
use super::unusable::Flaw;
use super::{FileOffset, LinkAddress, Object, limits};

const NT_STAPSDT: u32 = 3;

/// One site of a USDT marker. The compiler may have made several copies of a marker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    pub provider: String,
    pub name: String,
    /// The address that the note states. Nothing has shown that an instruction starts there.
    pub address: LinkAddress,
    /// A counter that lets the program skip the marker while no probe is attached.
    pub semaphore: Option<LinkAddress>,
    /// Where its arguments are, as operands in assembly.
    pub arguments: String,
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "usdt:{}:{}", self.provider, self.name)
    }
}

impl Object {
    /// Returns the markers by provider, name and address. Damaged notes give none, and a warning.
    pub fn markers(&self) -> &[Marker] {
        self.markers.get_or_init(|| {
            // A debug file keeps the notes that were stripped from its program.
            let mut files = [&self.image, self.debug.dwarf_file(&self.image)].into_iter();
            let found = files.find_map(|file| read(file, &self.image).transpose());
            found.unwrap_or(Ok(Vec::new())).unwrap_or_else(|flaw| {
                tracing::warn!("no markers: {}", flaw.of(self.path()));
                Vec::new()
            })
        })
    }

    /// Returns a semaphore's offset, if the kernel can increment it: it must be two aligned bytes
    /// of writable data (`uprobe_register` and `valid_ref_ctr_vma` in kernel/events/uprobes.c).
    pub fn semaphore_offset(&self, address: LinkAddress) -> Option<FileOffset> {
        let load = self.image.load_at(address)?;
        let is_data = load.writable && !load.executable;
        self.file_offset(address)
            .filter(|offset| offset.0 != 0 && offset.0.is_multiple_of(2))
            .filter(|_| is_data && self.image.bytes_from(address) >= 2)
    }

    /// Returns whether an earlier writable segment maps this semaphore's page too. The kernel then
    /// increments the wrong copy (`find_ref_ctr_vma` in kernel/events/uprobes.c).
    pub fn maps_semaphore_twice(&self, semaphore: FileOffset) -> bool {
        let page = rustix::param::page_size() as u64;
        let writable = self.image.loads.iter().filter(|load| load.writable);
        let mut ends = writable.map(|load| load.offset + load.size);
        ends.any(|end| (end..end.next_multiple_of(page)).contains(&semaphore.0))
    }
}

fn read(file: &Elf, image: &Elf) -> Result<Option<Vec<Marker>>, Flaw> {
    let Some(section) = file.section(".note.stapsdt") else {
        return Ok(None);
    };
    let bytes = file.data("list of markers", section, limits::SMALL_TABLE_BYTES)?;
    file.contents.check_unchanged()?;
    let base = image.section_bounds(".stapsdt.base").map(|it| it.address.0);
    let damaged = || Flaw::Malformed("a marker's note is damaged");
    let notes = Notes::new(LittleEndian, 4, &bytes);
    let mut markers = Vec::new();
    for note in notes.map_err(|_| damaged())? {
        let note = note.map_err(|_| damaged())?;
        if note.name() == b"stapsdt" && note.n_type(LittleEndian) == NT_STAPSDT {
            markers.push(parse(note.desc(), base).ok_or_else(damaged)?);
        }
    }
    // The linker leaves the notes of code that it discards.
    markers.retain(|marker| marker.address.0 != 0 && image.is_code(marker.address));
    markers.sort_unstable();
    markers.dedup();
    Ok(Some(markers))
}

/// Parses one note. A tool that moves sections after linking leaves the notes alone, so a note's
/// addresses are shifted by as much as `.stapsdt.base` has moved from where the note expects it.
fn parse(note: &[u8], base: Option<u64>) -> Option<Marker> {
    let (words, texts) = note.split_first_chunk::<24>()?;
    let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
    let base = base.filter(|_| word(1) != 0);
    let moved = base.map_or(0, |base| base.wrapping_sub(word(1)));
    let address = |word: u64| (word != 0).then(|| LinkAddress(word.wrapping_add(moved)));
    let mut texts = texts.split_inclusive(|&byte| byte == 0).map(|text| {
        let text = text.strip_suffix(&[0])?;
        (text.len() <= limits::NAME_BYTES).then(|| String::from_utf8_lossy(text).into_owned())
    });
    Some(Marker {
        provider: texts.next()??,
        name: texts.next()??,
        address: address(word(0)).unwrap_or(LinkAddress(0)),
        semaphore: address(word(2)),
        arguments: texts.next().flatten().unwrap_or_default(),
    })
}
