//! Holds the modules of `fnpmu/src` to the table of imports in `docs/architecture.md`.
//!
//! The table lists each module after all that it imports, so a circle cannot be written into it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The top-level modules that each top-level module imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// A row of the table.
struct Documented {
    module: String,
    imports: BTreeSet<String>,
}

#[test]
fn imports_are_those_of_the_architecture_page_and_point_one_way() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(package.join("../docs/architecture.md")).unwrap();
    let mut imports = Imports::new();
    read_folder(&package.join("src"), &[], &mut imports);
    assert!(imports["command"].contains("model"), "{imports:?}");
    let faults = faults(&read_table(&page), &imports);
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn a_circle_fails_however_it_is_written() {
    let table = read_table("## Modules\n| `low` | Job | |\n| `high` | Job | `low` |");
    let faults_with = |source: &str| {
        let imports = Imports::from([
            ("low".into(), imports_in(source.parse().unwrap(), 2)),
            ("high".into(), ["low".into()].into()),
        ]);
        faults(&table, &imports)
    };
    for source in [
        "use crate::high::Thing;",
        "use crate::{high::Thing, high::Other};",
        "use super::super::high;",
        "mod inner { use super::super::super::high; }",
        "fn f() { println!(\"{}\", crate::high::thing()); }",
        "#[cfg(test)] mod tests {} use crate::high;",
    ] {
        let faults = faults_with(source);
        assert!(
            faults.len() == 1 && faults[0].contains("circle"),
            "{source}: {faults:?}"
        );
    }
    for source in [
        "use super::high; // crate::high",
        "mod inner { use super::super::high; }",
        "#[cfg(test)] mod tests { use crate::high; }",
    ] {
        assert_eq!(faults_with(source), [""; 0], "{source}");
    }
}

/// Says how the imports differ from the table, or go against its order.
fn faults(table: &[Documented], imports: &Imports) -> Vec<String> {
    let position = |module: &str| table.iter().position(|row| row.module == module);
    let mut faults = Vec::new();
    for (module, imported) in imports {
        let Some(own) = position(module) else {
            faults.push(format!("`{module}` has no row in docs/architecture.md"));
            continue;
        };
        let mut upward = imported.iter().filter(|other| position(other) > Some(own));
        if let Some(other) = upward.next() {
            faults.push(format!(
                "`{module}` imports `{other}`, which comes after it in docs/architecture.md. That \
                 can close a circle: move what they share to an earlier module"
            ));
        } else if *imported != table[own].imports {
            faults.push(format!(
                "`{module}` imports {imported:?}: update its row in docs/architecture.md"
            ));
        }
    }
    let gone = table
        .iter()
        .filter(|row| !imports.contains_key(&row.module));
    faults.extend(gone.map(|row| format!("there is no module `{}`", row.module)));
    faults
}

/// Reads the rows under the heading "Modules": a name, a job and the imports.
fn read_table(page: &str) -> Vec<Documented> {
    let (_, rest) = page
        .split_once("## Modules\n")
        .expect("a section on modules");
    let rows = rest.lines().take_while(|line| !line.starts_with('#'));
    let quoted = |cell: &str| {
        cell.split('`')
            .skip(1)
            .step_by(2)
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    rows.filter(|line| line.starts_with("| `"))
        .map(|line| {
            let cells: Vec<&str> = line.split('|').collect();
            Documented {
                module: quoted(cells[1]).concat(),
                imports: quoted(cells[3]).into_iter().collect(),
            }
        })
        .collect()
}

/// Adds the imports of every source file but tests. `parents` is the folder's module path.
fn read_folder(folder: &Path, parents: &[&str], imports: &mut Imports) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let module = match path.file_stem().unwrap().to_str().unwrap() {
            "tests" | "lib" | "main" => continue,
            "mod" => parents.to_vec(),
            name => [parents, &[name]].concat(),
        };
        if path.is_dir() {
            read_folder(&path, &module, imports);
        } else if path.extension() == Some("rs".as_ref()) {
            let source = fs::read_to_string(&path).unwrap().parse().unwrap();
            let mut found = imports_in(source, module.len());
            found.remove(module[0]);
            imports
                .entry(module[0].to_owned())
                .or_default()
                .extend(found);
        }
    }
}

/// The top-level modules that code names, outside `#[cfg(test)]` items. The code is `depth`
/// modules below the crate's root.
fn imports_in(code: TokenStream, depth: usize) -> BTreeSet<String> {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    let is = |at: usize, word: &str| match tokens.get(at) {
        Some(TokenTree::Ident(ident)) => ident == word,
        Some(TokenTree::Punct(punct)) => word.starts_with(punct.as_char()),
        _ => false,
    };
    let is_path = |at: usize, word: &str| is(at, word) && is(at + 1, ":") && is(at + 2, ":");
    let (mut found, mut is_test) = (BTreeSet::new(), false);
    for (at, token) in tokens.iter().enumerate() {
        let supers = (at..)
            .step_by(3)
            .take_while(|&at| is_path(at, "super"))
            .count();
        match token {
            TokenTree::Group(group) if is_test => is_test = group.delimiter() != Delimiter::Brace,
            _ if is_test => is_test = !is(at, ";"),
            TokenTree::Group(group) if at > 0 && is(at - 1, "#") => {
                is_test = group.stream().to_string().replace(' ', "") == "cfg(test)";
            }
            TokenTree::Group(group) => {
                let is_module = at > 1 && is(at - 2, "mod");
                found.extend(imports_in(group.stream(), depth + usize::from(is_module)));
            }
            _ if is_path(at, "crate") => found.extend(first_segments(&tokens[at + 3])),
            _ if supers == depth => found.extend(first_segments(&tokens[at + 3 * supers])),
            _ => {}
        }
    }
    found
}

/// The name that follows `crate::`, or the first name of each path in `crate::{a::B, c}`.
fn first_segments(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(group) = token else {
        return vec![token.to_string()];
    };
    let tokens: Vec<TokenTree> = group.stream().into_iter().collect();
    let paths = tokens.split(|token| token.to_string() == ",");
    paths
        .filter_map(|path| path.first().map(TokenTree::to_string))
        .collect()
}
