//! What a client that has not authenticated may see of a snapshot.
//!
//! `/proc` shows a process's files only to its owner, and the metrics name only those objects that
//! are measured, without their folders. A snapshot for strangers tells no more than that, and the
//! name by which a measured program was started. Strings from a target are its users' data.

use std::sync::Arc;

use super::Audience;
use crate::model::{Function, Snapshot, Target};

const WITHHELD: &str = "the daemon's log has the details, as does this snapshot with a password, \
    a client certificate or --web.show-paths";

/// Returns what `audience` may see of `snapshot`. It is copied only if something is hidden.
pub fn for_audience(mut snapshot: Arc<Snapshot>, audience: Audience) -> Arc<Snapshot> {
    if !audience.sees_paths {
        hide_paths(Arc::make_mut(&mut snapshot));
    }
    if !audience.sees_strings && snapshot.functions.iter().any(Function::has_strings) {
        (Arc::make_mut(&mut snapshot).functions.iter_mut()).for_each(hide_strings);
    }
    snapshot
}

/// A group's serial number keeps its series apart, and says nothing about its strings.
fn hide_strings(function: &mut Function) {
    for group in &mut function.groups {
        Arc::make_mut(&mut group.key).hide_strings(&format!("(hidden {})", group.serial));
    }
    (function.slowest.iter_mut()).for_each(|call| call.keys.hide_strings("(hidden)"));
}

fn hide_paths(snapshot: &mut Snapshot) {
    let reasons = snapshot.events.iter_mut().flat_map(|it| &mut it.reason);
    reasons.for_each(withhold_if_it_has_a_path);
    snapshot.targets.iter_mut().for_each(hide_skipped_files);
    snapshot.functions.iter_mut().for_each(hide_files);
}

fn hide_files(function: &mut Function) {
    function.path.clone_from(&function.object);
    function
        .notes
        .iter_mut()
        .for_each(withhold_if_it_has_a_path);
}

fn hide_skipped_files(target: &mut Target) {
    for skipped in &mut target.skipped {
        let name = skipped.object.rsplit('/').next().unwrap_or_default();
        // A SONAME is the start of its file's name.
        let mut measured = target.objects.iter().map(|it| &it.object);
        let known = measured.find(|object| name.starts_with(*object)).cloned();
        if known.is_none() || skipped.is_whole_file() {
            skipped.reason = format!("{}: {WITHHELD}", skipped.kind);
        }
        withhold_if_it_has_a_path(&mut skipped.reason);
        skipped.object = known.unwrap_or_else(|| "a file".into());
    }
}

/// A path can hold spaces, so there is no telling where in a sentence it ends.
fn withhold_if_it_has_a_path(text: &mut String) {
    let mut words = text.split([' ', '"', '`', '\'', '(', '=']);
    if words.any(|word| word.starts_with('/')) {
        *text = format!("This names a file: {WITHHELD}.");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{SkipKind, Skipped, sample};

    #[test]
    fn no_folder_and_no_unmeasured_file_is_named() {
        let mut snapshot = sample::server(1);
        let function = &mut snapshot.functions[0];
        function.path = "/root/a secret/server".into();
        function.notes = vec!["See \"/root/a secret/x.c\".".into(), "It is in a/b.".into()];
        let skipped = Skipped::whole_file("/opt/secret.so", SkipKind::NotElf, "secret.so is text");
        snapshot.targets[0].skipped.push(skipped);
        let shown =
            serde_json::to_string(&for_audience(snapshot.into(), Audience::default())).unwrap();
        assert!(!shown.contains("secret"), "{shown}");
        assert!(
            shown.contains("It is in a/b.") && shown.contains("not_elf"),
            "{shown}"
        );
    }
}
