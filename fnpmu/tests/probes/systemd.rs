//! The package under a real systemd, with the unit's own capabilities and sandbox.

use std::process::Command;

use crate::rig::{compile, provided, run};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/systemd");

#[test]
#[ignore = "needs x86, deb and systemd-guest: run cargo xtask test"]
fn the_service_starts_finds_a_debug_file_reloads_and_stops() {
    let server = compile("ops/steady.c", &["-g", "-Wl,--build-id=0xabcdef01"]);
    let folder = server.scratch.path();
    let mut image = Command::new("sh");
    image.arg(format!("{SCRIPTS}/image.sh"));
    image.args(["FNPMU_TEST_BUSYBOX", "FNPMU_TEST_DEB"].map(provided));
    run(image.arg(&server).current_dir(folder)).success();

    let mut qemu = Command::new("qemu-system-x86_64");
    let machine = "-M q35 -cpu max,la57=off -m 1536 -nodefaults -nic none -display none \
                   -serial stdio -no-reboot -initrd image.cpio -kernel";
    qemu.args(machine.split_whitespace())
        .arg(provided("FNPMU_TEST_KERNEL"));
    let options =
        "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests norandmaps";
    let console = run(qemu.args(["-append", options]).current_dir(folder)).success();
    let lines = console
        .stdout
        .lines()
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    let lines = Vec::from_iter(lines);
    for line in [
        "ok resources CAP_SYS_NICE CAP_IPC_LOCK",
        "ok system_calls allowed",
        "ok files private /tmp",
        "niceness: -15",
        "stopped: success 0",
        "removed: not-found",
    ] {
        assert!(
            lines.iter().any(|it| it == line),
            "no {line:?} in {console}"
        );
    }
    assert!(!console.stdout.contains("level=warn"), "{console}");
}
