//! Finds the code that a compiler has moved out of a function, by the name that it gave that code.

use super::demangle::Demangler;
use super::matcher::{NameMatcher, RawName};
use super::suffix;

/// What a symbol's code is to the function that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// A Rust closure. It is the function's body if that is an `async fn`.
    Closure,
    /// The body of a C++ coroutine as GCC names it, which the function itself calls first.
    Actor,
    /// The body of a C++ coroutine as Clang names it, which only resuming calls.
    Resume,
    /// A parallel region or a task of OpenMP.
    Outlined,
}

/// The function that some code came from.
pub struct Origin {
    pub label: String,
    pub relation: Relation,
}

/// Returns where the code named `raw` came from, if `matcher` selects that function.
pub fn origin(raw: &str, matcher: &NameMatcher, demangler: &mut Demangler) -> Option<Origin> {
    let (name, fragment) = suffix::split(raw);
    if fragment == suffix::Fragment::Cold {
        return None;
    }
    let outlined = ["._omp_fn.", ".omp_outlined"].map(|mark| raw.find(mark));
    let (function, relation) = if let Some(at) = outlined.into_iter().flatten().min() {
        // A build with debug information has a wrapper for each, which calls the `_debug__` one.
        (
            Some(&raw[..at]).filter(|_| !raw.contains("_debug__"))?,
            Relation::Outlined,
        )
    } else if let Some(function) = name.strip_suffix(".resume") {
        (function, Relation::Resume)
    } else if let Some(actor) = name.strip_suffix(".actor") {
        (function_of_actor(actor)?, Relation::Actor)
    } else {
        let may_be_closure = name.starts_with("_RNC") || name.contains("closure$u7d$");
        let label = match may_be_closure {
            true => demangler.demangle(name)?,
            false => name.contains("::{async_").then(|| name.to_owned())?,
        };
        let function = around_closure(&label).filter(|it| matcher.matches_demangled(it))?;
        return Some(Origin {
            label: function.to_owned(),
            relation: Relation::Closure,
        });
    };
    Some(Origin {
        label: matcher.select(RawName::Other(function), demangler)?.label,
        relation,
    })
}

/// Returns the function that holds a Rust closure, given the closure's demangled name.
pub fn around_closure(label: &str) -> Option<&str> {
    let (function, last) = label.rsplit_once("::{")?;
    let is_closure = ["{closure}}", "closure#", "async_fn#", "async_block#"];
    let is_last = !last.split('<').next()?.contains("::");
    (is_last && is_closure.iter().any(|it| last.starts_with(it))).then_some(function)
}

/// The parameter of GCC's actor has the type `SYMBOL.Frame`, after the coroutine's own symbol.
fn function_of_actor(actor: &str) -> Option<&str> {
    let frame = actor.strip_suffix(".Frame")?;
    let mut starts = frame.char_indices().map(|(at, _)| at).rev();
    let is_counted = |at: &usize| frame[..*at].ends_with(&(actor.len() - at).to_string());
    Some(&frame[starts.find(is_counted)?..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_name_for_moved_code_leads_to_its_function() {
        use Relation::*;
        let closure = "_ZN3app6handle28_$u7b$$u7b$closure$u7d$$u7d$17h4708d2e27a569e0eE";
        for (pattern, raw, expected) in [
            ("fill", "fill._omp_fn.0", Some(("fill", Outlined))),
            (
                "fill",
                "_Z4fillPc.omp_outlined.2",
                Some(("fill(char*)", Outlined)),
            ),
            ("fill", "refill._omp_fn.0", None),
            ("fill", "fill._omp_fn.0.cold", None),
            ("run", "_Z3runv.resume", Some(("run()", Resume))),
            ("run", "_Z3runv.destroy", None),
            (
                "run",
                "_Z3runPZ3runvE13_Z3runv.Frame.actor",
                Some(("run()", Actor)),
            ),
            ("app::handle", closure, Some(("app::handle", Closure))),
            ("app::handler", closure, None),
        ] {
            let found = origin(raw, &NameMatcher::new(pattern, None), &mut Demangler::new());
            let found = found.as_ref().map(|it| (&*it.label, it.relation));
            assert_eq!(found, expected, "{raw}");
        }
    }
}
