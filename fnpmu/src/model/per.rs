//! `--per`: the cost of a request, which is each row's sums over the calls of one function.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Costs, Quality, Report};
use crate::suggest::nearest;
use crate::text::shorten;

/// The function whose calls are the requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub function: String,
    pub calls: u64,
    pub calls_quality: Quality,
}

/// A row's calls and best sums, for each request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PerRequest {
    pub calls: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wall_ns: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_ns: Option<f64>,
    pub events: BTreeMap<String, f64>,
}

impl Requests {
    /// Finds the one of `names` that was meant by the value of `--per`. As in a pattern, that may
    /// have an object in front, and may lack a C++ function's parameters or a Go import path.
    pub fn name_among<'a>(
        typed: &str,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<&'a str, String> {
        let names = Vec::from_iter(names.unique());
        let bare = typed
            .split_once(':')
            .filter(|(_, rest)| !rest.starts_with(':'));
        let bare = bare.map_or(typed, |(_, rest)| rest);
        let is_meant = |name: &&str| {
            let name = name.strip_suffix(" const").unwrap_or(name);
            let plain = name
                .split_once('(')
                .filter(|_| name.ends_with(')'))
                .map_or(name, |it| it.0);
            [name, plain].iter().any(|it| {
                it.strip_suffix(bare)
                    .is_some_and(|start| start.is_empty() || start.ends_with([':', '/']))
            })
        };
        let found = match names.iter().find(|it| **it == typed) {
            Some(exact) => vec![*exact],
            None => names.iter().copied().filter(is_meant).collect(),
        };
        let list = |names: &[&str]| names.iter().take(4).map(|it| shorten(it, 60)).join(", ");
        match found[..] {
            [one] => Ok(one),
            [] => {
                let near = nearest(typed, names.iter().copied());
                let others = if near.is_empty() {
                    list(&names)
                } else {
                    near.join(" or ")
                };
                Err(format!(
                    "--per {typed:?} has no row: give the name of one, such as {others}"
                ))
            }
            _ => Err(format!(
                "--per {typed:?} fits several rows: give the whole name of one of {}",
                list(&found)
            )),
        }
    }

    /// Sums the calls of the function that `typed` means. Each row has a name, calls and their quality.
    pub fn among<'a>(
        typed: &str,
        rows: impl Iterator<Item = (&'a str, u64, Quality)> + Clone,
    ) -> Result<Self, String> {
        let name = Self::name_among(typed, rows.clone().map(|row| row.0))?;
        let own = rows.filter(|row| row.0 == name);
        Ok(Self {
            function: name.into(),
            calls: own.clone().fold(0, |sum, row| row.1.saturating_add(sum)),
            calls_quality: own.map(|row| row.2).max().unwrap_or(Quality::Exact),
        })
    }

    /// The quality of a count of this `quality`, once it is divided by the requests.
    pub fn quality_of(&self, quality: Quality) -> Quality {
        quality.max(self.calls_quality)
    }

    /// Whether there are requests to divide by. A lower bound of them would give no bound at all.
    pub fn are_known(&self) -> bool {
        self.calls > 0 && self.calls_quality != Quality::AtLeast
    }

    fn divide(&self, calls: u64, costs: &mut Costs) {
        let each = |sum: u64| sum as f64 / self.calls as f64;
        let events = costs
            .events
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), each(it.sum_over(calls)?))));
        let [wall_ns, cpu_ns] = [costs.wall, costs.cpu].map(|it| it?.sum_over(calls).map(each));
        costs.per = self.are_known().then(|| PerRequest {
            calls: each(calls),
            wall_ns,
            cpu_ns,
            events: events.collect(),
        });
    }
}

impl Report {
    /// Adds what each row costs for one call of the function that `typed` means.
    pub fn divide_by(&mut self, typed: &str) -> Result<(), String> {
        let rows = self.functions.iter();
        let requests = Requests::among(
            typed,
            rows.map(|it| (&*it.function, it.estimated_calls, it.calls_quality())),
        )?;
        for function in &mut self.functions {
            requests.divide(function.estimated_calls, &mut function.costs);
            for group in &mut function.groups {
                requests.divide(group.estimated_calls, &mut group.costs);
            }
            let scale = function.estimated_calls as f64 / function.calls.max(1) as f64;
            for thread in &mut function.threads {
                requests.divide(
                    (thread.calls as f64 * scale).round() as u64,
                    &mut thread.costs,
                );
            }
        }
        self.per = Some(requests);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Requests;

    #[test]
    fn the_function_is_named_as_in_a_pattern() {
        let names = [
            "malloc",
            "db::get(int) const",
            "db::get(char)",
            "db::put(int)",
            "net/http.(*conn).serve",
        ];
        let find = |typed| Requests::name_among(typed, names.into_iter());
        let found = [
            "libc:malloc",
            "db::put",
            "http.(*conn).serve",
            "db::get(char)",
        ]
        .map(find);
        assert_eq!(found, [0, 3, 4, 2].map(|index| Ok(names[index])));
        assert!(find("db::get").unwrap_err().contains("several rows"));
        assert!(find("maloc").unwrap_err().ends_with("such as malloc"));
    }
}
