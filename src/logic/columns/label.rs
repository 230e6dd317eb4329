//! The security label that marks a sequence or a schema as adopted. Dumps and `pg_upgrade` carry it,
//! and it follows its object through a rename or a drop.

use crate::logic::error::{Error, Result};
use crate::logic::name;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Snowflake,
    Segment,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Snowflake => "snowflake",
            Kind::Segment => "segment",
        }
    }

    pub fn parse(text: &str) -> Result<Kind> {
        match text.trim().to_lowercase().as_str() {
            "snowflake" => Ok(Kind::Snowflake),
            "segment" => Ok(Kind::Segment),
            _ => Err(Error::UnknownGenerator(text.chars().take(64).collect())),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "generator", content = "tag")]
pub enum Generator {
    Segment(String),
    Snowflake,
}

impl Generator {
    /// As a default's second argument gives it.
    pub fn of(tag: Option<String>) -> Generator {
        tag.map_or(Generator::Snowflake, Generator::Segment)
    }

    pub fn tag(&self) -> Option<&str> {
        if let Generator::Segment(tag) = self { Some(tag) } else { None }
    }

    pub fn kind(&self) -> Kind {
        if self.tag().is_some() { Kind::Segment } else { Kind::Snowflake }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SequenceLabel {
    #[serde(flatten)]
    pub generator: Generator,
    /// What the sequence had issued, if the generator could not be moved past it at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<i64>,
}

/// New sequences in the schema are adopted as they are created.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SchemaLabel {
    pub generator: Kind,
}

/// A label is searched for as text, so it has to spell its tag as idgen does, and be short.
pub fn check_spelling(text: &str, label: &SequenceLabel) -> Result<()> {
    const LONGEST: usize = 1800;
    let spelt = label.generator.tag().map(|tag| serde_json::json!(tag).to_string()).unwrap_or_default();
    if text.len() <= LONGEST && text.contains(&spelt) {
        return Ok(());
    }
    Err(Error::malformed("idgen label", text, "it has needless escapes or padding"))
}

pub fn parse<L: serde::de::DeserializeOwned>(text: &str) -> Result<L> {
    serde_json::from_str(text).map_err(|error| Error::malformed("idgen label", text, error.to_string()))
}

/// The `last_value` and `is_called` of a sequence whose next value follows `passed`. Each call takes
/// `step` values, and `uncalled` is the one that it was last restarted with.
pub fn shown(passed: i64, step: i64, min: i64, uncalled: Option<i64>) -> (i64, bool) {
    let (last, next) = (passed.saturating_sub(step - 1), passed.saturating_add(1));
    if uncalled == Some(next) && next > passed || last < min.max(1) { (next.max(min), false) } else { (last, true) }
}

/// It depends on names alone, and on none that a sequence gets later, so every shard derives the same.
pub fn derive_tag(schema: &str, sequence: &str) -> String {
    let base = sequence.strip_suffix("_id_seq").filter(|base| !base.is_empty()).unwrap_or(sequence);
    // Otherwise a dot would let a sequence of one schema name the tag of another's.
    let part =
        |name: &str| if name.contains(['.', '"']) { format!("\"{}\"", name.replace('"', "\"\"")) } else { name.into() };
    let tag = if schema == "public" { part(base) } else { format!("{}.{}", part(schema), part(base)) };
    name::clip::<{ name::MAX_BYTES }>(&tag.replace(name::SEPARATOR, " ")).to_string()
}
