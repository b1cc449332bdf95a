//! A node whose SQL is all written out at compile time: a Dataform action, or ordered steps.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::analysis::{Draft, Pass, Place};
use super::translation::Pieces;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Bindings, Definition, Kind, Loading, Node, Policy, Script, Template};
use crate::sql::TableName;
use crate::sql::tokens::SyntaxError;
use crate::sql::translate::Surroundings;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rendered {
    pub full: Script,
    pub incremental: Option<Script>,
    pub loading: Loading,
    /// Whether it is GoogleSQL that has yet to be translated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_translation: bool,
}

/// An error, with the SQL that its line is in.
pub struct Fault {
    pub error: SyntaxError,
    pub sql: String,
}

impl From<SyntaxError> for Fault {
    fn from(error: SyntaxError) -> Self {
        Self { error, sql: String::new() }
    }
}

impl Template for Rendered {
    fn script(&self, bindings: Bindings<'_>) -> Result<Script, Diagnostic> {
        match &self.incremental {
            Some(script) if bindings.incremental => Ok(script.clone()),
            _ => Ok(self.full.clone()),
        }
    }
}

impl Rendered {
    pub fn analyse(&self, kind: Kind, draft: &mut Draft<'_>) -> Result<(), Fault> {
        for (pass, script) in [(Pass::Full, &self.full)]
            .into_iter()
            .chain(self.incremental.iter().map(|script| (Pass::Incremental, script)))
        {
            for place in draft.order_of_places() {
                let (place, pieces) = match place {
                    Place::Query if kind == Kind::Operation => {
                        draft.no_query(pass);
                        continue;
                    }
                    Place::Query => (place, std::slice::from_ref(&script.query)),
                    // An operation has no query to follow it.
                    Place::Before if kind == Kind::Operation && self.is_for_translation => {
                        (Place::Alone, &*script.before)
                    }
                    Place::Before => (place, &*script.before),
                    _ => (place, &*script.after),
                };
                for sql in pieces {
                    draft.add(pass, place, sql).map_err(|error| Fault { error, sql: sql.clone() })?;
                }
            }
        }
        if kind == Kind::Incremental {
            draft.note(Pass::Full, Digest::of_json(&self.loading.strategy));
        }
        Ok(())
    }

    pub fn into_node(self, draft: Draft<'_>, name: &str, table: TableName, file: &str, kind: Kind) -> Node {
        let id = table.id();
        // With a secret masked, the SQL would run and give something else.
        let recipe = (kind == Kind::Incremental)
            .then(|| serde_json::json!(self))
            .filter(|recipe| !crate::secrets::occur_in(&recipe.to_string()));
        let reads_itself = draft.reads(&id);
        let writes_elsewhere = draft.writes_elsewhere(&id);
        let creates = if kind == Kind::Operation { draft.created_objects(&id) } else { draft.created(&id) };
        let changes = draft.changed(&id);
        let side_effects = draft.side_effects(kind, &[id.clone()].into());
        let sources = draft.sources();
        let hooks = draft.hooks();
        let analysed = draft.finish(name, table, file, kind, recipe);
        Node {
            appends_by_position: false,
            reads_itself,
            writes_elsewhere,
            creates,
            changes,
            side_effects,
            sources,
            hooks,
            layout: Arc::default(),
            files: Vec::from_iter(analysed.files),
            definition: analysed.definition,
            hidden: analysed.hidden,
            order: analysed.order,
            loading: self.loading.clone(),
            template: Arc::new(self),
            translation: None,
            id,
            source: Arc::default(),
            line: 1,
            after: Default::default(),
            partitioning: None,
            state: None,
            tests: Vec::new(),
            policy: Policy::default(),
            tags: Vec::new(),
            description: None,
        }
    }

    /// `node` as it was when `definition` was applied.
    pub fn revive(node: &Node, definition: &Arc<Definition>, translated: Option<&Arc<Surroundings>>) -> Option<Node> {
        let rendered = Self::deserialize(definition.recipe.as_ref()?).ok()?;
        let is_for_translation = rendered.is_for_translation;
        let revived = Node {
            definition: definition.clone(),
            loading: rendered.loading.clone(),
            template: Arc::new(rendered),
            translation: None,
            partitioning: None,
            state: None,
            ..node.clone()
        };
        if is_for_translation { Pieces::none(translated?.clone()).attach_to(revived).ok() } else { Some(revived) }
    }
}
