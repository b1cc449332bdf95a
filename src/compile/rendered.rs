//! A node whose SQL is all written out at compile time: a Dataform action, or ordered steps.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::analysis::{Draft, Pass};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Bindings, Definition, Kind, Loading, Node, Policy, Script, Template};
use crate::sql::TableName;
use crate::sql::tokens::SyntaxError;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rendered {
    pub full: Script,
    pub incremental: Option<Script>,
    pub loading: Loading,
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
    pub fn analyse(&self, kind: Kind, draft: &mut Draft<'_>) -> Result<(), SyntaxError> {
        for (pass, script) in [(Pass::Full, &self.full)]
            .into_iter()
            .chain(self.incremental.iter().map(|script| (Pass::Incremental, script)))
        {
            draft.query(pass, if kind == Kind::Operation { "SELECT NULL" } else { &script.query })?;
            for (place, hooks) in [("before", &script.before), ("after", &script.after)] {
                hooks.iter().try_for_each(|sql| draft.hook(pass, place, sql))?;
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
    pub fn revive(node: &Node, definition: &Arc<Definition>) -> Option<Node> {
        let rendered = Self::deserialize(definition.recipe.as_ref()?).ok()?;
        Some(Node {
            definition: definition.clone(),
            loading: rendered.loading.clone(),
            template: Arc::new(rendered),
            partitioning: None,
            state: None,
            ..node.clone()
        })
    }
}
