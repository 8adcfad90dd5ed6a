//! Functions of known instructions in fnpmu itself, on which fnpmu measures its own probes.

#![expect(unsafe_code, reason = "the functions are written in assembly")]

use std::arch::naked_asm;
use std::cell::Cell;

use crate::binary::RuntimeAddress;

/// A function that does nothing but call the one it is given, or nothing at all. It ends with two
/// instructions that can take an exit probe: the kernel emulates one, and single-steps the other.
#[derive(Clone, Copy)]
pub struct CalibrationFunction {
    code: extern "C" fn(Option<extern "C" fn()>),
    /// Bytes from its first instruction to its `ret`.
    return_offset: u64,
    /// How many instructions a call executes.
    pub instructions: u64,
}

/// An instruction of a calibration function.
#[derive(Clone, Copy)]
pub struct CalibrationSite {
    pub address: RuntimeAddress,
    /// For an exit, how many instructions follow it.
    pub remaining: u8,
}

/// The instruction before the `ret`, which x86-64 emulates and arm64 single-steps. With the `ret`
/// it is the other way round.
const LAST_BUT_ONE_BYTES: u64 = if cfg!(target_arch = "x86_64") { 1 } else { 4 };

impl CalibrationFunction {
    pub fn entry(self) -> CalibrationSite {
        self.site(0, 0)
    }

    pub fn ret(self) -> CalibrationSite {
        self.site(self.return_offset, 0)
    }

    pub fn exit(self, is_stepped: bool) -> CalibrationSite {
        match is_stepped == cfg!(target_arch = "x86_64") {
            true => self.ret(),
            false => self.site(self.return_offset - LAST_BUT_ONE_BYTES, 1),
        }
    }

    fn site(self, offset: u64, remaining: u8) -> CalibrationSite {
        let address = RuntimeAddress(self.code as usize as u64 + offset);
        CalibrationSite { address, remaining }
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

/// Runs `work` inside a call of [`CALLER`].
pub fn within_calibration_call(work: impl FnOnce() + 'static) {
    thread_local! {
        static WORK: Cell<Option<Box<dyn FnOnce()>>> = Cell::default();
    }
    extern "C" fn run() {
        WORK.take().into_iter().for_each(|work| work());
    }
    WORK.set(Some(Box::new(work)));
    (CALLER.code)(Some(run));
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
        calibration_function!(0, 5, ["push rbx", "call rdi", "pop rbx", "nop"])
    };
    (emulated $unique:literal) => {
        calibration_function!($unique, 3, ["push rbx", "pop rbx", "nop"])
    };
    (stepped $unique:literal) => {
        calibration_function!($unique, 5, ["mov eax, eax", "push rbx", "pop rbx", "nop"])
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! code {
    (caller) => {
        calibration_function!(
            0,
            20,
            [
                "b . + 4",
                "stp x29, x30, [sp, #-16]!",
                "blr x0",
                "ldp x29, x30, [sp], #16",
                "mov x9, x9"
            ]
        )
    };
    (emulated $unique:literal) => {
        calibration_function!($unique, 8, ["b . + 4", "mov x9, x9"])
    };
    (stepped $unique:literal) => {
        calibration_function!($unique, 12, ["mov x9, x9", "mov x9, x9", "mov x9, x9"])
    };
}

const CALLER: CalibrationFunction = code!(caller);

/// Functions that differ only in how they will be probed.
pub struct CalibrationFunctions {
    pub caller: CalibrationFunction,
    /// These start with an instruction that the kernel emulates (`push_setup_xol_ops` in
    /// arch/x86/kernel/uprobes.c; `arm_probe_decode_insn` in
    /// arch/arm64/kernel/probes/decode-insn.c).
    pub emulated: [CalibrationFunction; 5],
    /// These start with an instruction that the kernel single-steps.
    pub stepped: [CalibrationFunction; 3],
}

pub static CALIBRATION_FUNCTIONS: CalibrationFunctions = CalibrationFunctions {
    caller: CALLER,
    emulated: [
        code!(emulated 1),
        code!(emulated 2),
        code!(emulated 3),
        code!(emulated 4),
        code!(emulated 5),
    ],
    stepped: [code!(stepped 6), code!(stepped 7), code!(stepped 8)],
};
