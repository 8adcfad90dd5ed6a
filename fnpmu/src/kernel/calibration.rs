//! Functions in fnpmu itself whose instructions are known, on which it measures its own probes.

#![expect(unsafe_code, reason = "the functions are written in assembly")]

use std::arch::naked_asm;

use crate::binary::RuntimeAddress;

/// A function that does nothing but call the one it is given, or nothing at all.
#[derive(Clone, Copy)]
pub struct CalibrationFunction {
    code: extern "C" fn(Option<extern "C" fn()>),
    /// Bytes from its first instruction to its `ret`.
    return_offset: u64,
    /// How many a call executes.
    pub instructions: u64,
}

impl CalibrationFunction {
    pub fn entry(self) -> RuntimeAddress {
        RuntimeAddress(self.code as usize as u64)
    }

    pub fn ret(self) -> RuntimeAddress {
        RuntimeAddress(self.entry().0 + self.return_offset)
    }

    pub fn call(self) {
        (self.code)(None);
    }

    /// Has [`CALLER`] call this one.
    pub fn call_nested(self) {
        // SAFETY: only `CALLER` looks at its argument, and it is never its own callee.
        let callee = unsafe {
            std::mem::transmute::<extern "C" fn(Option<extern "C" fn()>), extern "C" fn()>(
                self.code,
            )
        };
        (CALLER.code)(Some(callee));
    }
}

/// Each has a `.byte` of its own after its return, so that no linker folds two into one.
macro_rules! specimen {
    ($unique:literal, $return_offset:literal, [$($instruction:literal),+]) => {{
        #[unsafe(naked)]
        extern "C" fn code(_: Option<extern "C" fn()>) {
            naked_asm!($($instruction),+, "ret", concat!(".4byte ", $unique))
        }
        let instructions = [$($instruction),+].len() as u64 + 1;
        CalibrationFunction { code, return_offset: $return_offset, instructions }
    }};
}

#[cfg(target_arch = "x86_64")]
mod code {
    macro_rules! emulated {
        ($unique:literal) => {
            specimen!($unique, 2, ["push rbx", "pop rbx"])
        };
    }
    macro_rules! stepped {
        ($unique:literal) => {
            specimen!($unique, 4, ["mov eax, eax", "push rbx", "pop rbx"])
        };
    }
    macro_rules! caller {
        () => {
            specimen!(0, 4, ["push rbx", "call rdi", "pop rbx"])
        };
    }
    pub(super) use {caller, emulated, stepped};
}

#[cfg(target_arch = "aarch64")]
mod code {
    macro_rules! emulated {
        ($unique:literal) => {
            specimen!($unique, 4, ["b . + 4"])
        };
    }
    macro_rules! stepped {
        ($unique:literal) => {
            specimen!($unique, 8, ["mov x9, x9", "b . + 4"])
        };
    }
    macro_rules! caller {
        () => {
            specimen!(
                0,
                16,
                [
                    "b . + 4",
                    "stp x29, x30, [sp, #-16]!",
                    "blr x0",
                    "ldp x29, x30, [sp], #16"
                ]
            )
        };
    }
    pub(super) use {caller, emulated, stepped};
}

const CALLER: CalibrationFunction = code::caller!();

/// Functions that differ only in how they will be probed.
pub struct CalibrationFunctions {
    pub caller: CalibrationFunction,
    /// They start with an instruction that the kernel emulates.
    pub emulated: [CalibrationFunction; 4],
    /// They start with one that it single-steps.
    pub stepped: [CalibrationFunction; 2],
}

pub static CALIBRATION_FUNCTIONS: CalibrationFunctions = CalibrationFunctions {
    caller: CALLER,
    emulated: [
        code::emulated!(1),
        code::emulated!(2),
        code::emulated!(3),
        code::emulated!(4),
    ],
    stepped: [code::stepped!(5), code::stepped!(6)],
};
