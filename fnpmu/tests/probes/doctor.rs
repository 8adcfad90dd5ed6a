//! `fnpmu doctor`.

use std::process::Command;

use serde_json::Value;

use crate::rig::{fnpmu, run};

/// What `doctor --json` printed.
#[derive(Debug)]
pub struct Findings {
    json: Value,
}

impl Findings {
    /// Runs `doctor --json`, and checks that its exit status agrees with its findings.
    pub fn of(doctor: &mut Command) -> Self {
        let output = run(doctor.args(["doctor", "--json"]));
        let json = serde_json::from_str(&output.stdout);
        let json = json.unwrap_or_else(|error| panic!("{error}: {output}"));
        let findings = Self { json };
        output.exited_with(i32::from(!findings.can_measure()));
        findings
    }

    pub fn can_measure(&self) -> bool {
        self.json["can_measure"].as_bool().unwrap()
    }

    pub fn field(&self, check: &str, field: &str) -> &str {
        let mut checks = self.json["checks"].as_array().unwrap().iter();
        let found = checks.find(|each| each["name"] == check);
        let text = found.and_then(|found| found[field].as_str());
        text.unwrap_or_else(|| panic!("{check} has no {field}: {self:?}"))
    }

    /// Returns the fixes that the failed checks suggest.
    pub fn remedies(&self) -> String {
        let checks = self.json["checks"].as_array().unwrap().iter();
        let failed = checks.filter(|check| check["status"] == "failed");
        Vec::from_iter(failed.map(|check| check["fix"].as_str().unwrap())).join("; ")
    }
}

#[test]
fn the_table_shows_every_check_and_a_verdict() {
    let (findings, table) = (Findings::of(&mut fnpmu(&[])), run(&mut fnpmu(&["doctor"])));
    for check in findings.json["checks"].as_array().unwrap() {
        let name = check["name"].as_str().unwrap();
        assert!(table.stdout.contains(&format!("  {name}  ")), "{table}");
    }
    let is_hopeful = table.stdout.contains("fnpmu can measure");
    assert_eq!(is_hopeful, findings.can_measure(), "{table}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_probe_fires_with_either_kind_of_link() {
    let usual = Findings::of(&mut fnpmu(&[]));
    let fallback = Findings::of(fnpmu(&[]).env("FNPMU_NO_UPROBE_MULTI", "1"));
    assert_eq!(fallback.field("uprobe_multi", "status"), "limited");
    for findings in [usual, fallback] {
        assert!(findings.can_measure(), "{findings:?}");
        assert_eq!(findings.field("probe", "value"), "counted 100 of 100 calls");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn namespaces_are_told_apart() {
    let inside = |flags: &[&str]| {
        let mut unshare = Command::new("unshare");
        Findings::of(unshare.args(flags).arg(fnpmu(&[]).get_program()))
    };
    let nested = inside(&["--pid", "--fork", "--mount-proc"]);
    assert_eq!(nested.field("pid_namespace", "value"), "nested");
    assert!(nested.can_measure(), "{nested:?}");
    assert!(
        inside(&["--pid", "--fork"])
            .remedies()
            .contains("mount -t proc")
    );
    assert!(
        inside(&["--user", "--map-root-user"])
            .remedies()
            .contains("the host's root")
    );
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn free_hardware_counters_are_counted() {
    let findings = Findings::of(&mut fnpmu(&[]));
    assert_eq!(findings.field("pmu", "value"), "counting");
    // A Cortex-A72 has six general counters, beside the one for cycles.
    assert_eq!(findings.field("free_counters", "value"), "6");
}
