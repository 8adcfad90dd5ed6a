//! What a line number means in one source file.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::binary::{Instance, SourceFile, SourceRow};
use crate::code::{Copies, Statement};

/// How far after a function's last code its closing brace may be.
const BRACE_LINES: u32 = 3;

pub struct Lines<'a> {
    file: &'a SourceFile,
    /// From each address on, the innermost instance.
    innermost: BTreeMap<u64, Option<usize>>,
    /// The lines at which statements begin.
    statement_lines: BTreeSet<u32>,
    /// The last line with instructions of each function, keyed by the line that declares it.
    functions: BTreeMap<u32, u32>,
}

impl<'a> Lines<'a> {
    pub fn of(file: &'a SourceFile) -> Self {
        let statements = file.rows.iter().filter(|row| row.is_statement);
        let mut lines = Lines {
            file,
            innermost: BTreeMap::new(),
            statement_lines: statements.map(|row| row.line).collect(),
            functions: BTreeMap::new(),
        };
        for (index, instance) in file.instances.iter().enumerate() {
            for code in &instance.code {
                let beyond = lines.instance_at(code.end);
                let covered = lines.innermost.extract_if(code.clone(), |_, _| true);
                covered.for_each(drop);
                lines.innermost.insert(code.start, Some(index));
                lines.innermost.insert(code.end, beyond);
            }
            lines.extend_function(instance.line, instance.last_call);
        }
        for row in file.rows.iter().filter(|row| !row.code.is_empty()) {
            if let Some(index) = lines.instance_at(row.code.start) {
                lines.extend_function(file.instances[index].line, row.line);
            }
        }
        lines
    }

    fn extend_function(&mut self, function: u32, line: u32) {
        let last = self.functions.entry(function).or_insert(function);
        *last = line.max(*last);
    }

    fn instance_at(&self, address: u64) -> Option<usize> {
        *self.innermost.range(..=address).next_back()?.1
    }

    pub fn statements(&self, line: u32) -> Vec<Statement> {
        self.statements_where(|row| row.line == line)
    }

    fn statements_where(&self, wanted: impl Fn(&SourceRow) -> bool) -> Vec<Statement> {
        let rows = &self.file.rows;
        let all = rows.iter().enumerate();
        let statements = all.filter(|(_, row)| row.is_statement && wanted(row));
        let statements = statements.map(|(index, row)| {
            let last = &rows[rows.partition_point(|it| it.code.start <= row.code.start) - 1];
            Statement {
                address: row.code.start,
                order: index + 1,
                column: row.column,
                instance: self.instance_at(row.code.start),
                is_overtaken: row.is_overtaken,
                // A call's statement is overtaken by that of its inlined callee, whose line is
                // seldom later.
                has_no_instruction: match row.is_overtaken {
                    true => last.line > row.line,
                    false => last.line != row.line || last.code.is_empty(),
                },
            }
        });
        statements.collect()
    }

    pub fn code(&self, lines: Range<u32>) -> Vec<Range<u64>> {
        let rows = self.file.rows.iter();
        let rows = rows.filter(|row| lines.contains(&row.line) && !row.code.is_empty());
        rows.map(|row| row.code.clone()).collect()
    }

    /// The lines with statements before and after `line`, each nearest first.
    pub fn around(&self, line: u32) -> [Vec<u32>; 2] {
        const MOST: usize = 8;
        let after = self.statement_lines.range(line..).filter(|it| **it != line);
        let before = self.statement_lines.range(..line).rev();
        let before = before.take(MOST).copied().collect();
        [before, after.take(MOST).copied().collect()]
    }

    /// The line that declares the function which holds `line`.
    pub fn function_of(&self, line: u32) -> Option<u32> {
        let earlier = || self.functions.range(..=line).rev();
        let holder = earlier().find(|(_, last)| **last >= line);
        holder.or(earlier().next()).map(|(name, _)| *name)
    }

    /// Whether `line` comes after all statements of `function`, as its closing brace does.
    pub fn closes(&self, function: u32, line: u32) -> bool {
        let last = self.functions[&function];
        let mut later = self.functions.range(last..).map(|(name, _)| *name);
        let next = later.find(|name| *name != function).unwrap_or(u32::MAX);
        let last_statement = *self.statement_lines.range(..next).next_back().unwrap_or(&0);
        (last..next).contains(&line)
            && line > last_statement
            && self.instances(function).all(|it| line > it.last_call)
            && line - last.max(last_statement) <= BRACE_LINES
    }

    fn instances(&self, function: u32) -> impl Iterator<Item = &'a Instance> {
        let all = self.file.instances.iter();
        all.filter(move |it| it.line == function)
    }

    pub fn copies(&self, function: u32) -> Copies<'a> {
        let instances: Vec<_> = self.instances(function).collect();
        let column = instances.first().map_or(0, |first| first.column);
        let is_entry = |row: &SourceRow| (row.line, row.column) == (function, column);
        let entries = self.statements_where(|row| column != 0 && is_entry(row));
        Copies { instances, entries }
    }
}
