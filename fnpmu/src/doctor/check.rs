//! The result of one check.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// fnpmu measures, but less or at a higher cost.
    Limited,
    /// Nothing can be measured until this is fixed.
    #[strum(to_string = "FAILED")]
    Failed,
    /// The check needs something that is missing.
    Untested,
}

#[derive(Debug, Serialize)]
pub struct Check {
    /// The name is in the JSON output, so it must not change.
    pub name: &'static str,
    pub status: Status,
    pub value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, value: impl ToString) -> Self {
        Self {
            name,
            status: Status::Ok,
            value: value.to_string(),
            detail: None,
            fix: None,
        }
    }

    pub fn untested(name: &'static str, why: &str) -> Self {
        Self {
            status: Status::Untested,
            ..Self::ok(name, why)
        }
    }

    pub fn noting(self, detail: impl Into<String>) -> Self {
        Self {
            detail: Some(detail.into()),
            ..self
        }
    }

    pub fn limited(self, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            status: Status::Limited,
            fix: Some(fix.into()),
            ..self.noting(detail)
        }
    }

    pub fn failed(self, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            status: Status::Failed,
            ..self.limited(detail, fix)
        }
    }
}
