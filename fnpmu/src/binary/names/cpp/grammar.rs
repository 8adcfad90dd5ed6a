//! Screens and outlines a mangled C++ name before the demangler parses it.
//!
//! The demangler backtracks and cannot be interrupted: each nested expression, literal or
//! conversion multiplies its work, so that 100 crafted bytes keep it busy for years. This walks
//! the Itanium C++ ABI's grammar once, without backtracking, and adds up such nesting.

use std::ops::Range;

/// The most times that one name's nesting may double the demangler's work.
const MAX_DOUBLINGS: u32 = 14;
/// The deepest recursion of this walk. The demangler's own limit is lower.
const MAX_DEPTH: u32 = 128;

/// Where a name has the parts that the demangler needs help with, as offsets into the name.
#[derive(Default)]
pub struct Outline {
    /// The start of the parameters of each constructor that is a template.
    pub template_constructors: Vec<usize>,
    pub variadic: Option<Variadic>,
}

/// A function whose template arguments end in a pack, which its last parameter may expand.
pub struct Variadic {
    pub pack: Pack,
    pub last_parameter: Range<usize>,
    pub is_only_parameter: bool,
}

pub struct Pack {
    /// The pack, with the letters that open and close it.
    pub arguments: Range<usize>,
    /// How many template arguments come before the pack, and how many it holds.
    pub index: usize,
    pub len: usize,
}

/// How a function's name ends.
#[derive(Default)]
struct NameEnd {
    is_constructor: bool,
    is_template: bool,
    pack: Option<Pack>,
}

/// Returns `None` unless `raw` is well-formed, and shallow enough to demangle.
pub fn outline(raw: &str) -> Option<Outline> {
    let mut walk = Walk {
        len: raw.len(),
        rest: raw.as_bytes(),
        outline: Outline::default(),
        doublings: 0,
        depth: 0,
    };
    walk.expect("_Z")?;
    walk.encoding()?;
    matches!(walk.peek(), 0 | b'.').then_some(walk.outline)
}

struct Walk<'a> {
    len: usize,
    rest: &'a [u8],
    outline: Outline,
    doublings: u32,
    depth: u32,
}

/// The result of a grammar rule: `None` rejects the name. A rule that succeeds consumes input.
type Step = Option<()>;

impl Walk<'_> {
    fn offset(&self) -> usize {
        self.len - self.rest.len()
    }

    fn peek(&self) -> u8 {
        self.rest.first().copied().unwrap_or(0)
    }

    fn eat(&mut self, text: &str) -> bool {
        let after = self.rest.strip_prefix(text.as_bytes());
        after.map(|after| self.rest = after).is_some()
    }

    fn expect(&mut self, text: &str) -> Step {
        self.eat(text).then_some(())
    }

    fn skip(&mut self, bytes: usize) -> Step {
        self.rest = self.rest.get(bytes..)?;
        Some(())
    }

    fn skip_while(&mut self, skipped: impl Fn(u8) -> bool) {
        self.rest = &self.rest[self.rest.iter().take_while(|&&b| skipped(b)).count()..];
    }

    /// Skips an optional number and its `_`.
    fn index(&mut self) -> Step {
        self.skip_while(|b| b.is_ascii_digit() || b.is_ascii_uppercase() || b == b'n');
        self.expect("_")
    }

    fn nested<T>(
        &mut self,
        doublings: u32,
        rule: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        (self.doublings, self.depth) = (self.doublings + doublings, self.depth + 1);
        let is_within = self.doublings <= MAX_DOUBLINGS && self.depth <= MAX_DEPTH;
        let found = is_within.then(|| rule(self))??;
        (self.doublings, self.depth) = (self.doublings - doublings, self.depth - 1);
        Some(found)
    }

    fn until(&mut self, end: &str, rule: fn(&mut Self) -> Step) -> Step {
        while !self.eat(end) {
            rule(self)?;
        }
        Some(())
    }

    /// Skips `prefix` bytes, and then applies the rule for each letter of `shape`.
    fn operands(&mut self, prefix: usize, shape: &str) -> Step {
        self.skip(prefix)?;
        shape.bytes().try_for_each(|operand| match operand {
            b't' => self.ty(),
            b'e' => self.expression(),
            b'n' => self.name().map(drop),
            b'i' => self.index(),
            b'T' => self.until("E", Self::ty),
            b'E' => self.until("E", Self::expression),
            _ => self.expect("_"),
        })
    }

    fn encoding(&mut self) -> Step {
        self.nested(0, |walk| {
            match walk.rest {
                [b'T', b'h', ..] => return walk.operands(2, "i").and_then(|()| walk.encoding()),
                [b'T', b'v', ..] => return walk.operands(2, "ii").and_then(|()| walk.encoding()),
                [b'T', b'c', ..] => {
                    walk.skip(2)?;
                    for _ in 0..2 {
                        walk.operands(1, if walk.peek() == b'v' { "ii" } else { "i" })?;
                    }
                    return walk.encoding();
                }
                [b'G', b'T', ..] => return walk.skip(3).and_then(|()| walk.encoding()),
                [b'T', b'H' | b'W', ..] => walk.skip(2)?,
                _ => {}
            }
            let name = walk.name()?;
            walk.signature(name)
        })
    }

    /// Skips a function's parameters, which in a template follow its return type.
    fn signature(&mut self, name: NameEnd) -> Step {
        let start = self.offset();
        let (mut types, mut last) = (0, start);
        while !matches!(self.peek(), 0 | b'E' | b'.') {
            (types, last) = (types + 1, self.offset());
            self.ty()?;
        }
        if name.is_constructor && name.is_template && types > 0 {
            self.outline.template_constructors.push(start);
        }
        let first_parameter = if name.is_constructor { 1 } else { 2 };
        // An `E` follows a function that is only the scope of another name.
        if self.peek() != b'E' && types >= first_parameter {
            self.outline.variadic = name.pack.map(|pack| Variadic {
                last_parameter: last..self.offset(),
                is_only_parameter: types == first_parameter,
                pack,
            });
        }
        Some(())
    }

    fn name(&mut self) -> Option<NameEnd> {
        if self.eat("N") {
            self.skip_while(|b| b"rVKROH".contains(&b));
            let mut end = NameEnd::default();
            while !self.eat("E") {
                if self.peek() == b'I' {
                    end = NameEnd {
                        is_constructor: end.is_constructor,
                        ..self.arguments()?
                    };
                    continue;
                }
                end = NameEnd {
                    is_constructor: self.peek() == b'C',
                    ..NameEnd::default()
                };
                match self.rest {
                    [b'M', ..] => self.skip(1),
                    [b'T', ..] | [b'D', b't' | b'T', ..] => self.ty(),
                    _ => self.component(),
                }?;
            }
            return Some(end);
        }
        if self.eat("Z") {
            return self.nested(1, Self::local_name);
        }
        self.eat("St");
        self.component()?;
        self.arguments()
    }

    fn local_name(&mut self) -> Option<NameEnd> {
        self.encoding()?;
        self.expect("E")?;
        if self.eat("d") {
            self.index()?;
        }
        let end = match self.eat("s") {
            true => NameEnd::default(),
            false => self.name()?,
        };
        self.discriminator().map(|()| end)
    }

    fn discriminator(&mut self) -> Step {
        match self.rest {
            [b'_', b'_', b'0'..=b'9', ..] => self.operands(2, "i"),
            [b'_', b'0'..=b'9', ..] => self.skip(2),
            _ => Some(()),
        }
    }

    /// Skips one part of a qualified name, with its ABI tags.
    fn component(&mut self) -> Step {
        match self.rest {
            [b'0'..=b'9', ..] => self.identifier(),
            [b'L', ..] => {
                self.skip(1)?;
                self.identifier().and_then(|()| self.discriminator())
            }
            [b'S', b'a'..=b'z', ..] | [b'C' | b'D', b'0'..=b'9', ..] => self.skip(2),
            [b'S', ..] => self.operands(1, "i"),
            [b'C', b'I', ..] => self.nested(2, |walk| walk.operands(3, "t")),
            [b'U', b't', ..] => self.operands(2, "i"),
            [b'U', b'l', ..] => self.nested(2, |walk| walk.operands(2, "Ti")),
            [b'c', b'v', ..] => self.nested(2, |walk| walk.operands(2, "t")),
            [b'l', b'i', ..] => self.skip(2).and_then(|()| self.identifier()),
            [b'a'..=b'z', b'a'..=b'z' | b'A'..=b'Z', ..] => self.skip(2),
            _ => None,
        }?;
        while self.eat("B") {
            self.identifier()?;
        }
        Some(())
    }

    fn identifier(&mut self) -> Step {
        let digits = self.rest.iter().take_while(|b| b.is_ascii_digit()).count();
        let length: usize = str::from_utf8(&self.rest[..digits]).ok()?.parse().ok()?;
        self.skip(digits.checked_add(length).filter(|_| self.peek() != b'0')?)
    }

    /// Skips template arguments, if any follow.
    fn arguments(&mut self) -> Option<NameEnd> {
        let mut end = NameEnd {
            is_template: self.eat("I"),
            ..NameEnd::default()
        };
        let mut index = 0;
        while end.is_template && !self.eat("E") {
            let start = self.offset();
            end.pack = match self.peek() {
                b'J' => Some(Pack {
                    len: self.nested(0, Self::pack)?,
                    arguments: start..self.offset(),
                    index,
                }),
                _ => self.argument().map(|()| None)?,
            };
            index += 1;
        }
        Some(end)
    }

    /// Skips a pack of template arguments, and returns how many it holds.
    fn pack(&mut self) -> Option<usize> {
        self.skip(1)?;
        let mut len = 0;
        while !self.eat("E") {
            self.argument()?;
            len += 1;
        }
        Some(len)
    }

    fn argument(&mut self) -> Step {
        self.nested(0, |walk| match walk.peek() {
            b'X' => walk.operands(1, "E"),
            b'L' => walk.literal(),
            b'J' | b'I' => walk.pack().map(drop),
            _ => walk.ty(),
        })
    }

    fn literal(&mut self) -> Step {
        self.nested(3, |walk| {
            if walk.eat("L_Z") {
                walk.encoding()?;
            } else {
                walk.operands(1, "t")?;
                walk.skip_while(|b| b.is_ascii_hexdigit() && b != b'E' || b == b'n');
            }
            walk.expect("E")
        })
    }

    fn ty(&mut self) -> Step {
        self.nested(0, |walk| match walk.rest {
            [b'r' | b'V' | b'K', b'r' | b'V' | b'K' | b'F' | b'D', ..] => {
                walk.nested(1, |walk| walk.operands(1, "t"))
            }
            [b'r' | b'V' | b'K' | b'P' | b'R' | b'O' | b'C' | b'G', ..] => walk.operands(1, "t"),
            [b'u', ..] => walk.operands(1, "n"),
            [b'a'..=b'z', ..] => walk.skip(1),
            [b'U', b'0'..=b'9', ..] => walk.nested(1, |walk| walk.operands(1, "nt")),
            [b'F', ..] => {
                walk.skip(1)?;
                walk.eat("Y");
                while !["E", "RE", "OE"].iter().any(|end| walk.eat(end)) {
                    walk.ty()?;
                }
                Some(())
            }
            [b'A', b'0'..=b'9' | b'_', ..] => walk.operands(1, "it"),
            [b'A', ..] => walk.operands(1, "e_t"),
            [b'M', ..] => walk.operands(1, "tt"),
            [b'T', b's' | b'u' | b'e' | b'k', ..] => walk.operands(2, "n"),
            [b'T', b'n' | b'p', ..] => walk.operands(2, "t"),
            [b'T', b't', ..] => walk.operands(2, "T"),
            [b'T', b'y', ..] => walk.skip(2),
            [b'T', ..] => walk
                .operands(1, "i")
                .and_then(|()| walk.nested(2, Self::arguments).map(drop)),
            [b'D', b'p' | b'o' | b'x', ..] => walk.operands(2, "t"),
            [b'D', b't' | b'T', ..] => walk.operands(2, "E"),
            [b'D', b'O', ..] => walk.operands(2, "Et"),
            [b'D', b'v', ..] => walk.operands(2, "it"),
            [b'D', b'F' | b'B' | b'U', ..] => {
                walk.skip(2)?;
                walk.skip_while(|b| b.is_ascii_digit());
                walk.skip(1)
            }
            [b'D', b'a'..=b'z', ..] => walk.skip(2),
            _ => walk.name().map(drop),
        })
    }

    fn expression(&mut self) -> Step {
        self.nested(1, |walk| {
            walk.eat("gs");
            let code = walk.rest.get(..2)?;
            let is = |codes: &str| codes.split(' ').any(|known| known.as_bytes() == code);
            match code {
                [b'L', _] => walk.literal(),
                [b'T', _] => walk.operands(1, "i"),
                [b'0'..=b'9', _] => walk.name().map(drop),
                b"fp" => walk.operands(2, "i"),
                b"fL" => {
                    walk.skip(2)?;
                    walk.skip_while(|b| b.is_ascii_digit());
                    walk.operands(1, "i")
                }
                b"on" | b"dn" => walk.operands(2, "n"),
                b"sr" => walk
                    .skip(2)
                    .and_then(|()| walk.nested(1, Self::dependent_name)),
                b"cl" | b"il" => walk.operands(2, "E"),
                b"tl" => walk.operands(2, "tE"),
                b"sP" => walk.skip(2).and_then(|()| walk.until("E", Self::argument)),
                b"tr" => walk.skip(2),
                b"qu" => walk.operands(2, "eee"),
                b"cv" => {
                    walk.operands(2, "t")?;
                    let shape = if walk.eat("_") { "E" } else { "e" };
                    walk.operands(0, shape)
                }
                b"nw" | b"na" => {
                    walk.skip(2)?;
                    walk.until("_", Self::expression)?;
                    walk.ty()?;
                    walk.eat("pi");
                    walk.operands(0, "E")
                }
                _ if walk.eat("pp_") || walk.eat("mm_") => walk.expression(),
                _ if is("st at ti") => walk.operands(2, "t"),
                _ if is("sc dc cc rc") => walk.operands(2, "te"),
                _ if is("ps ng ad de co nt pp mm sz az te nx sp sZ tw dl da aw") => {
                    walk.operands(2, "e")
                }
                [b'a'..=b'z', _] => walk.operands(2, "ee"),
                _ => None,
            }
        })
    }

    /// Skips what follows `sr`: a scope and a name (GCC), or scopes, `E` and a name (Clang).
    fn dependent_name(&mut self) -> Step {
        let listed = self.peek().is_ascii_digit();
        self.ty()?;
        if listed {
            while self.peek().is_ascii_digit() {
                self.name()?;
            }
            if !matches!(self.rest, [b'E', b'0'..=b'9', ..] | [b'E', b'o', b'n', ..]) {
                return Some(());
            }
            self.skip(1)?;
        }
        self.expression()
    }
}
