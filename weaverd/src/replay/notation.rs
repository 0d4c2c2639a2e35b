//! What a regression file keeps beside a token, so that its failure survives edits.

use serde_json::{Value, json};

/// A decisive event of a schedule, told by function and object where a token has a step count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Landmark {
    /// The segment that it is in, from 0.
    pub segment: usize,
    /// Which of the schedule's choices is made there. Without one, the thread is preempted.
    pub choice: Option<usize>,
    /// The kind of the step that it comes before, such as `write`.
    pub step: String,
    /// That step's functions, innermost first.
    pub functions: Vec<String>,
    /// The name of what that step touches.
    pub object: Option<String>,
    /// How many such steps come before it in the segment.
    pub occurrence: usize,
}

/// The calls of a linearizability scenario: those before, those after, and then each thread's.
pub type Scenario = Vec<Vec<String>>;

/// One line of what is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Notation {
    Landmark(Landmark),
    Scenario(Scenario),
}

impl Notation {
    pub fn to_json(&self) -> Value {
        match self {
            Notation::Scenario(scenario) => json!({ "scenario": scenario }),
            Notation::Landmark(Landmark {
                segment,
                choice,
                step,
                functions,
                object,
                occurrence,
            }) => {
                json!({
                    "segment": segment,
                    "choice": choice,
                    "before": step,
                    "in": functions,
                    "object": object,
                    "occurrence": occurrence,
                })
            }
        }
    }

    pub fn parse(text: &str) -> Option<Notation> {
        let line: Value = serde_json::from_str(text).ok()?;
        let field = |name: &str| line.get(name).cloned();
        if let Some(scenario) = field("scenario") {
            return serde_json::from_value(scenario).ok().map(Notation::Scenario);
        }
        Some(Notation::Landmark(Landmark {
            segment: serde_json::from_value(field("segment")?).ok()?,
            choice: serde_json::from_value(field("choice")?).ok()?,
            step: serde_json::from_value(field("before")?).ok()?,
            functions: serde_json::from_value(field("in")?).ok()?,
            object: serde_json::from_value(field("object")?).ok()?,
            occurrence: serde_json::from_value(field("occurrence")?).ok()?,
        }))
    }
}
