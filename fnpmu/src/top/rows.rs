//! Turns the functions of an interval into the rows of the list.

use super::row_id::RowId;
use crate::model::{Function, FunctionKey, Thread, merge_by_key};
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
    pub id: RowId,
    /// The id of the whole function, which a row of a thread or a build is a part of.
    pub function_id: RowId,
    /// The name to show: printable, and different from that of any other function.
    pub label: String,
    pub group: Option<Group>,
    pub function: Function,
}

/// A target or thread that rows are listed under. Groups are listed in the order of these fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    /// A thread's PID, TID and serial number, which give the order.
    pub thread: Option<(u32, u32, u64)>,
    pub title: String,
}

impl Group {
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
pub fn merged(mut functions: Vec<Function>) -> Vec<Function> {
    functions.iter_mut().for_each(|it| it.labels.clear());
    let mut sums = Vec::new();
    merge_by_key(&mut sums, functions, RowId::of, |sum, mut function| {
        if function.build_id != sum.build_id {
            function.build_id = None;
        }
        sum.add(function);
    });
    sums
}

pub fn rows(functions: Vec<Function>, grouping: Grouping) -> Vec<Row> {
    let keys = functions.iter().map(|function| FunctionKey {
        target: match grouping {
            Grouping::Target => "",
            _ => &function.target,
        },
        object: function.shown_object(),
        ..function.key()
    });
    let labels = distinct_names(keys, usize::MAX);
    let mut rows = Vec::new();
    for (function, label) in functions.into_iter().zip(labels) {
        let label = label + &crate::render::code::tags(&function.code);
        let (id, function_id) = (RowId::of(&function), RowId::unsplit(&function));
        if grouping == Grouping::Thread {
            rows.extend(function.threads.iter().map(|thread| Row {
                id: id.in_thread(thread),
                function_id,
                label: label.clone(),
                group: Some(Group::of_thread(thread)),
                function: function.part_of(thread),
            }));
            continue;
        }
        rows.push(Row {
            id,
            function_id,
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
