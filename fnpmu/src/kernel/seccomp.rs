//! Whether seccomp filters can kill a process for having a uretprobe.
//!
//! From Linux 6.11, x86-64 returns from a uretprobe through a system call that no filter expects
//! (`uretprobe` in arch/x86/kernel/uprobes.c). Later kernels exempt it (`seccomp_uprobe_exception`
//! in kernel/seccomp.c). Backports make version numbers useless, so a child process tries the call.

#![expect(unsafe_code, reason = "forks a child that makes raw system calls")]

use std::sync::LazyLock;

use super::status;

const SYS_URETPROBE: libc::c_long = 335;
const FILTERED_ERRNO: i32 = libc::EXDEV;

/// Whether this process runs under a seccomp filter.
pub fn is_filtered() -> bool {
    status("self").is_some_and(|status| status.seccomp == Some(libc::SECCOMP_MODE_FILTER))
}

pub fn sees_uretprobe() -> bool {
    // Called outside its trampoline, the system call raises SIGILL, if it exists and is reached.
    static SEEN: LazyLock<bool> = LazyLock::new(|| {
        // A filter on this process can answer ENOSYS too, as some container runtimes' do.

        cfg!(target_arch = "x86_64")
            && (is_filtered() || try_in_child(false) != Some(libc::ENOSYS))
            && try_in_child(true) != Some(0)
    });
    *SEEN
}

/// Makes the system call in a child. Returns 0 if the call was reached, or else its error number.
/// Returns `None` if the child ended in another way, as under a filter that this process has.
fn try_in_child(filtered: bool) -> Option<i32> {
    extern "C" fn reached(_: i32) {
        // SAFETY: `_exit` is safe in a signal handler.
        unsafe { libc::_exit(0) }
    }
    let step = |code: u32, jt, jf, k| libc::sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let refuse = libc::SECCOMP_RET_ERRNO | FILTERED_ERRNO as u32;
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 0, 1, SYS_URETPROBE as u32),
        step(libc::BPF_RET, 0, 0, refuse),
        step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let mut status = 0;
    // SAFETY: the child makes only system calls, on memory that it has inherited, and exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let handler = reached as extern "C" fn(i32);
            libc::signal(libc::SIGILL, handler as libc::sighandler_t);
            if filtered
                && (libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                    || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) != 0)
            {
                libc::_exit(libc::EINVAL);
            }
            libc::syscall(SYS_URETPROBE);
            libc::_exit(*libc::__errno_location());
        }
        if child < 0 || libc::waitpid(child, &raw mut status, 0) != child {
            return None;
        }
    }
    libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status))
}
