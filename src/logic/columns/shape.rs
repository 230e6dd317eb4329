//! What a column's default draws on, and how the number that it draws ends up in the key.

use super::label::Generator;
use crate::logic::codes::base62;
use std::collections::BTreeMap;

/// An expression with its casts left out.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// Of one of PostgreSQL's functions, by its name, or one of idgen's, by `idgen.` and its symbol.
    Call(String, Vec<Expr>),
    Text(String),
    Integer(i64),
    Other(Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Identity {
    ByDefault,
    Always,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Direct(Generator),
    /// The scopes of this tag.
    Scopes(String),
    /// By PostgreSQL's own means. The sequence may be adopted all the same.
    Sequence(u32),
    Adopted {
        sequence: u32,
        generator: Generator,
        identity: Option<Identity>,
    },
    /// Codes of this opaque key, for a number that comes from elsewhere.
    Key(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Digits {
    #[default]
    Decimal,
    Base62 {
        width: Option<usize>,
    },
    Opaque {
        key: String,
    },
}

/// A key is the prefix, the number's digits and the suffix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coding {
    pub prefix: String,
    pub digits: Digits,
    pub suffix: String,
}

impl Coding {
    /// None for a key that the default cannot have made.
    pub fn number(&self, key: &str, decode_opaque: impl Fn(&[u8]) -> Option<i64>) -> Option<i64> {
        let digits = key.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
        match self.digits {
            Digits::Decimal => digits.trim().split('.').next()?.parse().ok(),
            Digits::Base62 { width } if width.is_some_and(|width| width != digits.len()) => None,
            Digits::Base62 { .. } => base62::value(digits.as_bytes()),
            Digits::Opaque { .. } => decode_opaque(digits.as_bytes()),
        }
    }
}

/// Every source in a default. Its coding is None unless the key gives the number back.
pub fn sources(expr: &Expr) -> Vec<(Source, Option<Coding>)> {
    let (name, arguments) = match expr {
        Expr::Call(name, arguments) => (name.as_str(), &arguments[..]),
        Expr::Other(parts) => ("", &parts[..]),
        _ => return Vec::new(),
    };
    let inner: Vec<_> = arguments.iter().flat_map(sources).collect();
    let is_bare = |coding: &Coding| *coding == Coding::default();
    let wrap = |inner: Vec<(Source, Option<Coding>)>, wrap: &dyn Fn(Coding) -> Option<Coding>| {
        inner.into_iter().map(|(source, coding)| (source, coding.and_then(wrap))).collect::<Vec<_>>()
    };
    let coded = |inner, digits: Digits| {
        wrap(inner, &|coding| is_bare(&coding).then(|| Coding { digits: digits.clone(), ..coding }))
    };
    if let Some(source) = source(name, arguments) {
        // A scope's number says nothing without the scope, and a range's lies inside it.
        let is_number = !matches!(source, Source::Scopes(_)) && name != "idgen.segment_reserve";
        return [(source, is_number.then(Coding::default))].into_iter().chain(wrap(inner, &|_| None)).collect();
    }
    match (name, arguments) {
        ("idgen.base62_encode", [_]) => coded(inner, Digits::Base62 { width: None }),
        ("idgen.base62_encode", &[_, Expr::Integer(width)]) => {
            coded(inner, Digits::Base62 { width: Some(width as usize) })
        }
        ("idgen.opaque_encode", [Expr::Text(key), _]) => coded(inner, Digits::Opaque { key: key.clone() })
            .into_iter()
            .chain([(Source::Key(key.clone()), None)])
            .collect(),
        ("lpad", [_, Expr::Integer(_), Expr::Text(fill)]) if fill == "0" => wrap(inner, &|coding| {
            (coding.prefix.is_empty() && matches!(coding.digits, Digits::Decimal | Digits::Base62 { width: None }))
                .then_some(coding)
        }),
        ("textcat" | "textanycat" | "anytextcat" | "concat", _) => {
            let variable = arguments.iter().position(|argument| constant(argument).is_none()).unwrap_or(0);
            let joined = |parts: &[Expr]| parts.iter().map(constant).collect::<Option<String>>();
            wrap(inner, &|coding| {
                let (before, after) = (joined(&arguments[..variable])?, joined(&arguments[variable + 1..])?);
                Some(Coding { prefix: before + &coding.prefix, suffix: coding.suffix + &after, ..coding })
            })
        }
        _ => wrap(inner, &|_| None),
    }
}

fn source(name: &str, arguments: &[Expr]) -> Option<Source> {
    let adopted = |identity| match *arguments {
        [Expr::Integer(sequence), ref tag] => {
            Some(Source::Adopted { sequence: sequence as u32, generator: Generator::of(constant(tag)), identity })
        }
        _ => None,
    };
    match (name, arguments) {
        ("idgen.snowflake_next" | "idgen.snowflake_next_routed", _) => Some(Source::Direct(Generator::Snowflake)),
        ("idgen.segment_next" | "idgen.segment_next_routed" | "idgen.segment_reserve", [tag, ..]) => {
            constant(tag).map(Generator::Segment).map(Source::Direct)
        }
        ("idgen.segment_next_scoped", [tag, ..]) => constant(tag).map(Source::Scopes),
        ("nextval" | "idgen.nextval" | "idgen.serial_next", &[Expr::Integer(sequence)]) => {
            Some(Source::Sequence(sequence as u32))
        }
        ("idgen.serial_next", _) => adopted(None),
        ("idgen.identity_by_default", _) => adopted(Some(Identity::ByDefault)),
        ("idgen.identity_always", _) => adopted(Some(Identity::Always)),
        _ => None,
    }
}

fn constant(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Text(text) => Some(text.clone()),
        Expr::Integer(number) => Some(number.to_string()),
        Expr::Call(name, parts) if name.ends_with("cat") => parts.iter().map(constant).collect(),
        _ => None,
    }
}

/// Tells generated keys from hand-picked ones, such as the slug `summer2027`, in bounded memory.
///
/// A key counts if a counter could soon reach it from one that counts, so that it has to be passed
/// in any case, or if it lies among so many others that only a counter can have made them.
pub struct Clusters {
    reach: i64,
    /// How many keys lie in each span of `reach`, and the lowest and highest of them.
    spans: BTreeMap<i64, (usize, i64, i64)>,
}

impl Clusters {
    const CROWD: usize = 1000;

    /// For keys up to `room`.
    pub fn new(room: i64) -> Clusters {
        Clusters { reach: (room / 1000).clamp(1, 1 << 32), spans: BTreeMap::new() }
    }

    pub fn add(&mut self, key: i64) {
        let (count, lowest, highest) = self.spans.entry(key / self.reach).or_insert((0, key, key));
        (*count, *lowest, *highest) = (*count + 1, key.min(*lowest), key.max(*highest));
    }

    /// The highest key that counts, for a counter that is known to have reached `reached`.
    pub fn highest(&self, reached: i64) -> Option<i64> {
        self.spans.values().fold(None, |counted: Option<i64>, &(count, lowest, highest)| {
            let is_near = lowest <= counted.unwrap_or(0).max(reached).saturating_add(self.reach);
            if is_near || count >= Clusters::CROWD { Some(highest) } else { counted }
        })
    }
}
