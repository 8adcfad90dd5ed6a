//! Where a function's arguments and result are, and those of a USDT marker.

use fnpmu_common::{Operand, Place};

use super::decode::{Register, Registers};
use crate::binary::{Arch, LinkAddress, Object};

/// How one language passes integers and pointers on one architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abi {
    arguments: &'static [Register],
    results: [Register; 2],
    /// A string is a pointer and then a length, and does not end in a NUL.
    has_counted_strings: bool,
}

impl Abi {
    /// The convention of the function at `address`.
    pub fn of(object: &Object, address: LinkAddress) -> Self {
        let is_go = object.go().is_some_and(|go| go.contains(address));
        let (arguments, results): (&[Register], _) = match (object.arch(), is_go) {
            (Arch::X86_64, false) => (&[7, 6, 2, 1, 8, 9], [0, 2]),
            (Arch::X86_64, true) => (&[0, 3, 1, 7, 6, 8, 9], [0, 3]),
            (Arch::Aarch64, _) => (&[0, 1, 2, 3, 4, 5, 6], [0, 1]),
        };
        Self {
            arguments,
            results,
            has_counted_strings: is_go || object.is_rust_function(address),
        }
    }

    /// The registers of the arguments that have a bit in `numbers`.
    pub(super) fn registers(&self, numbers: u8) -> Registers {
        let numbered = self.arguments.iter().enumerate();
        let chosen = numbered.filter(|(number, _)| numbers >> number & 1 != 0);
        chosen.fold(0, |all, (_, register)| all | 1 << register)
    }

    pub fn argument(&self, number: u8, is_text: bool) -> Result<Operand, &'static str> {
        match self.arguments[number.into()..] {
            [_] if is_text && self.has_counted_strings => {
                Err("the string's length is not in a register")
            }
            ref from_here => Ok(self.in_registers(from_here, is_text)),
        }
    }

    pub fn result(&self, is_text: bool) -> Operand {
        self.in_registers(&self.results, is_text)
    }

    fn in_registers(&self, registers: &[Register], is_text: bool) -> Operand {
        let length = registers
            .get(1)
            .filter(|_| is_text && self.has_counted_strings);
        Operand {
            place: Place::REGISTER,
            base: registers[0],
            bytes: 8,
            length: length.map_or(0, |register| register + 1),
            ..Operand::default()
        }
    }
}

/// Finds an argument in a marker's note, which lists them as `SIZE@OPERAND` in assembly.
pub fn marker_argument(arch: Arch, arguments: &str, number: u8) -> Result<Operand, String> {
    // An arm64 operand can hold a space.
    let mut listed = Vec::<String>::new();
    for word in arguments.split_whitespace() {
        match listed.last_mut().filter(|_| !word.contains('@')) {
            Some(last) => last.push_str(word),
            None => listed.push(word.to_owned()),
        }
    }
    let count = listed.len();
    let text = listed.get(usize::from(number));
    let text = text.ok_or_else(|| format!("the marker has {count} arguments"))?;
    let parsed = text.split_once('@').and_then(|(size, operand)| {
        let bytes = size
            .parse()
            .ok()
            .filter(|it: &i8| [1, 2, 4, 8].contains(&it.unsigned_abs()))?;
        Some(Operand {
            bytes,
            ..parse_operand(arch, operand)?
        })
    });
    parsed.ok_or_else(|| format!("the marker has it at `{text}`, which fnpmu cannot read"))
}

fn parse_operand(arch: Arch, text: &str) -> Option<Operand> {
    let (constant, memory) = match arch {
        Arch::X86_64 => {
            let memory = text.strip_suffix(')').and_then(|it| it.split_once('('));
            (
                text.strip_prefix('$'),
                memory.map(|(offset, base)| (base, offset)),
            )
        }
        Arch::Aarch64 => {
            let memory = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
            let constant = Some(text).filter(|it| it.parse::<i64>().is_ok());
            (
                constant,
                memory.map(|it| it.split_once(',').unwrap_or((it, ""))),
            )
        }
    };
    let (place, base, offset) = match (constant, memory) {
        (Some(value), _) => (Place::CONSTANT, 0, value.parse().ok()?),
        (_, Some((base, ""))) => (Place::MEMORY, register(arch, base)?, 0),
        (_, Some((base, offset))) => {
            let offset = offset.trim_start_matches('#').parse().ok()?;
            (Place::MEMORY, register(arch, base)?, offset)
        }
        _ => (Place::REGISTER, register(arch, text)?, 0),
    };
    Some(Operand {
        place,
        base,
        offset,
        ..Operand::default()
    })
}

fn register(arch: Arch, name: &str) -> Option<Register> {
    if arch == Arch::Aarch64 {
        let numbered = || {
            name.strip_prefix(['x', 'w'])?
                .parse()
                .ok()
                .filter(|it| *it < 31)
        };
        return if name == "sp" { Some(31) } else { numbered() };
    }
    let name = name.strip_prefix('%')?;
    let numbered = name
        .strip_prefix('r')
        .and_then(|it| it.trim_end_matches(['d', 'w', 'b']).parse().ok());
    let wide = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"];
    let low = ["al", "cl", "dl", "bl", "spl", "bpl", "sil", "dil"];
    let short = name.strip_prefix(['r', 'e']).unwrap_or(name);
    let named = (0..)
        .zip(wide.iter().zip(low))
        .find(|(_, (wide, low))| **wide == short || *low == name);
    numbered
        .filter(|it| (8..16).contains(it))
        .or(named.map(|(number, _)| number))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(arch: Arch, arguments: &str) -> Vec<Option<(Place, u8, i32, i8)>> {
        let all = (0..arguments.matches('@').count() as u8)
            .map(|it| marker_argument(arch, arguments, it));
        all.map(|it| it.ok().map(|it| (it.place, it.base, it.offset, it.bytes)))
            .collect()
    }

    #[test]
    fn a_markers_operands_are_read_in_both_assemblies() {
        assert_eq!(
            found(
                Arch::X86_64,
                "8@%rdi -4@-20(%rbp) 1@%r9b -4@$-7 8@(%rax) 4@n(%rip) 1@%ah"
            ),
            [
                Some((Place::REGISTER, 7, 0, 8)),
                Some((Place::MEMORY, 5, -20, -4)),
                Some((Place::REGISTER, 9, 0, 1)),
                Some((Place::CONSTANT, 0, -7, -4)),
                Some((Place::MEMORY, 0, 0, 8)),
                None,
                None,
            ]
        );
        assert_eq!(
            found(Arch::Aarch64, "8@x19 -4@[sp, 12] 4@5 8@[x0, x1]"),
            [
                Some((Place::REGISTER, 19, 0, 8)),
                Some((Place::MEMORY, 31, 12, -4)),
                Some((Place::CONSTANT, 0, 5, 4)),
                None,
            ]
        );
    }
}
