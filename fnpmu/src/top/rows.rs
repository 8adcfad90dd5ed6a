//! From the functions of an interval to the rows of the list.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::identity::Identity;
use crate::model::{Function, Thread};
use crate::render::distinct_names;
use crate::text::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    None,
    Target,
    Thread,
}

impl Grouping {
    pub fn next(self) -> Self {
        match self {
            Self::None => Self::Target,
            Self::Target => Self::Thread,
            Self::Thread => Self::None,
        }
    }
}

#[derive(Debug)]
pub struct Row {
    pub identity: Identity,
    /// That of the whole function, which a row of a thread or a build is a part of.
    pub whole: Identity,
    /// Printable, and different from that of any other function.
    pub label: String,
    pub group: Option<Group>,
    pub function: Function,
}

/// Groups are listed in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    thread: Option<(u32, u32, u64)>,
    pub title: String,
}

impl Group {
    pub fn is_thread(&self) -> bool {
        self.thread.is_some()
    }

    fn of_thread(thread: &Thread) -> Self {
        let Thread { pid, tid, name, .. } = thread;
        Self {
            thread: Some((*pid, *tid, thread.serial)),
            title: format!("{}, thread {tid} of {pid}", printable(name)),
        }
    }
}

pub fn are_split(functions: &[Function]) -> bool {
    functions.iter().any(|function| !function.labels.is_empty())
}

/// Sums the functions that differ only in their labels.
pub fn merged(functions: Vec<Function>) -> Vec<Function> {
    let mut places = HashMap::<Identity, usize>::new();
    let mut sums: Vec<Function> = Vec::new();
    for mut function in functions {
        function.labels.clear();
        match places.entry(Identity::unsplit(&function)) {
            Entry::Occupied(place) => {
                let sum = &mut sums[*place.get()];
                function
                    .build_id
                    .take_if(|id| sum.build_id.as_ref() != Some(id));
                sum.add(function);
            }
            Entry::Vacant(place) => {
                place.insert(sums.len());
                sums.push(function);
            }
        }
    }
    sums
}

pub fn rows(functions: Vec<Function>, grouping: Grouping) -> Vec<Row> {
    let names = functions.iter().map(|function| {
        let target = match grouping {
            Grouping::Target => "",
            _ => &function.target,
        };
        (
            &*function.function,
            target,
            &*function.object,
            &function.labels,
        )
    });
    let labels: Vec<String> = (distinct_names(names).into_iter())
        .map(|name| name.shortened(usize::MAX))
        .collect();
    let mut rows = Vec::new();
    for (function, label) in functions.into_iter().zip(labels) {
        let (identity, whole) = (Identity::of(&function), Identity::unsplit(&function));
        if grouping == Grouping::Thread {
            rows.extend(function.threads.iter().map(|thread| Row {
                identity: identity.in_thread(thread),
                whole,
                label: label.clone(),
                group: Some(Group::of_thread(thread)),
                function: function.part_of(thread),
            }));
            continue;
        }
        rows.push(Row {
            identity,
            whole,
            label,
            group: (grouping == Grouping::Target).then(|| Group {
                thread: None,
                title: printable(&function.target).into_owned(),
            }),
            function,
        });
    }
    rows
}
