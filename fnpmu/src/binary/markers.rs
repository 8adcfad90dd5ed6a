//! USDT markers, from the notes that `sys/sdt.h` leaves in a file.

use std::fmt;

use object::LittleEndian;

use super::elf::{Elf, Notes};
use super::unusable::Flaw;
use super::{FileOffset, LinkAddress, Object, limits};

const NT_STAPSDT: u32 = 3;

/// One place of a marker. The compiler may have made several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    pub provider: String,
    pub name: String,
    /// The note's word for it. Nothing has shown that an instruction starts there.
    pub address: LinkAddress,
    /// A counter by which the program skips the marker while nobody listens.
    pub semaphore: Option<LinkAddress>,
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "usdt:{}:{}", self.provider, self.name)
    }
}

impl Object {
    /// By provider, name and address. Empty, with a warning, if the notes cannot be read.
    pub fn markers(&self) -> &[Marker] {
        self.markers.get_or_init(|| {
            // A debug file keeps the notes that were stripped from its program.
            let mut holders = [&self.image, self.debug.dwarf_file(&self.image)].into_iter();
            let found = holders.find_map(|holder| read(holder, &self.image).transpose());
            found.unwrap_or(Ok(Vec::new())).unwrap_or_else(|flaw| {
                tracing::warn!("no markers: {}", flaw.of(self.path()));
                Vec::new()
            })
        })
    }

    /// `None` unless the kernel can count there: in two aligned bytes of the file's writable data.
    pub fn semaphore_offset(&self, address: LinkAddress) -> Option<FileOffset> {
        let is_data = (self.image.load_at(address)).is_some_and(|it| it.writable && !it.executable);
        (self.file_offset(address))
            .filter(|offset| offset.0 != 0 && offset.0.is_multiple_of(2))
            .filter(|_| is_data && self.image.bytes_from(address) >= 2)
    }

    /// Whether an earlier writable segment maps the page of this semaphore too.
    pub fn maps_semaphore_twice(&self, semaphore: FileOffset) -> bool {
        let page = rustix::param::page_size() as u64;
        let writable = self.image.loads.iter().filter(|load| load.writable);
        let mut ends = writable.map(|load| load.offset + load.size);
        ends.any(|end| (end..end.next_multiple_of(page)).contains(&semaphore.0))
    }
}

fn read(holder: &Elf, image: &Elf) -> Result<Option<Vec<Marker>>, Flaw> {
    let Some(section) = holder.section(".note.stapsdt") else {
        return Ok(None);
    };
    let bytes = holder.data("list of markers", section, limits::SMALL_TABLE_BYTES)?;
    holder.contents.check_unchanged()?;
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

/// A tool that moves sections after linking leaves the notes alone. So each note says where it
/// expects `.stapsdt.base`, and its addresses have moved as far as that has.
fn parse(note: &[u8], base: Option<u64>) -> Option<Marker> {
    let (words, texts) = note.split_first_chunk::<24>()?;
    let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
    let moved = (base.filter(|_| word(1) != 0)).map_or(0, |base| base.wrapping_sub(word(1)));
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
    })
}
