//! Functions of known instructions in fnpmu itself, on which fnpmu measures its own probes.

#![expect(unsafe_code, reason = "the functions are written in assembly")]

use std::arch::naked_asm;

use crate::binary::RuntimeAddress;

/// A function that does nothing but call the one it is given, or nothing at all.
#[derive(Clone, Copy)]
pub struct CalibrationFunction {
    code: extern "C" fn(Option<extern "C" fn()>),
    /// Bytes from its first instruction to its `ret`.
    return_offset: u64,
    /// How many instructions a call executes.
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

    /// Calls this function from [`CALLER`].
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

/// Defines a function. A unique number follows its return, so that no linker folds two into one.
macro_rules! calibration_function {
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
macro_rules! code {
    (caller) => {
        calibration_function!(0, 4, ["push rbx", "call rdi", "pop rbx"])
    };
    (emulated $unique:literal) => {
        calibration_function!($unique, 2, ["push rbx", "pop rbx"])
    };
    (stepped $unique:literal) => {
        calibration_function!($unique, 4, ["mov eax, eax", "push rbx", "pop rbx"])
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! code {
    (caller) => {
        calibration_function!(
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
    (emulated $unique:literal) => {
        calibration_function!($unique, 4, ["b . + 4"])
    };
    (stepped $unique:literal) => {
        calibration_function!($unique, 8, ["mov x9, x9", "b . + 4"])
    };
}

const CALLER: CalibrationFunction = code!(caller);

/// Functions that differ only in how they will be probed.
pub struct CalibrationFunctions {
    pub caller: CalibrationFunction,
    /// These start with an instruction that the kernel emulates (`push_setup_xol_ops` in
    /// arch/x86/kernel/uprobes.c; `arm_probe_decode_insn` in
    /// arch/arm64/kernel/probes/decode-insn.c).
    pub emulated: [CalibrationFunction; 4],
    /// These start with an instruction that the kernel single-steps.
    pub stepped: [CalibrationFunction; 2],
}

pub static CALIBRATION_FUNCTIONS: CalibrationFunctions = CalibrationFunctions {
    caller: CALLER,
    emulated: [
        code!(emulated 1),
        code!(emulated 2),
        code!(emulated 3),
        code!(emulated 4),
    ],
    stepped: [code!(stepped 5), code!(stepped 6)],
};
