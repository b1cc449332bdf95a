//! What has been observed of a warehouse, and need not be asked again while nothing else writes to it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use crate::digest::Digest;
use crate::error::Result;
use crate::fault::Fault;
use crate::graph::Node;
use crate::ledger::{Inputs, NodeRecord};
use crate::sql::{Dataset, TableId};
use crate::warehouse::Inspected;

#[derive(Default)]
pub struct Memory {
    catalog: Mutex<Catalog>,
    /// The `init_sql`, with its files, that had run when the objects were listed.
    pub applied_init_sql: Mutex<Option<Digest>>,
    /// Of source tables. These hold until they are due to be checked again.
    pub sightings: RwLock<HashMap<TableId, Sighting>>,
    /// When the objects of a shared warehouse were listed, and in which datasets.
    pub listed: Mutex<Option<(Instant, BTreeSet<Dataset>)>>,
    pub idle: Mutex<HashMap<TableId, Idle>>,
    /// Each translated node as it was compiled, and as it was last typed.
    pub typed: Mutex<HashMap<TableId, [Arc<Node>; 2]>>,
}

/// What any statement of a hook or an operation can outdate.
#[derive(Default)]
struct Catalog {
    /// How often it has been forgotten. An answer that was asked for before the last time is not kept.
    age: u64,
    versions: HashMap<(TableId, Compared), Option<Digest>>,
    definitions: Option<Arc<Vec<(TableId, String)>>>,
}

/// What the version of a table that no node builds covers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Compared {
    Rows,
    RowsAndOrder,
}

/// What the last check of a source table showed. `None` if it is absent, or has no version.
#[derive(Clone)]
pub struct Sighting {
    pub at: Instant,
    pub found: Result<Option<Arc<Inspected>>, Fault>,
}

/// A node that needed nothing when it was last decided. A daemon passes over it while all that the
/// decision rested on stays the same, so that a save costs little more in a large project.
///
/// A node or record that changes is a new allocation, since this keeps the old ones shared.
#[derive(Clone)]
pub struct Idle {
    pub node: Arc<Node>,
    pub record: Arc<NodeRecord>,
    /// `None` if they cannot change.
    pub inputs: Option<Arc<Inputs>>,
}

impl Memory {
    pub fn forget_catalog(&self) {
        let mut catalog = self.catalog.lock();
        *catalog = Catalog { age: catalog.age + 1, ..Catalog::default() };
        self.idle.lock().clear();
    }

    pub fn known_version(&self, id: &TableId, compared: Compared) -> Option<Option<Digest>> {
        self.catalog.lock().versions.get(&(id.clone(), compared)).copied()
    }

    /// The version of a table that no node builds, from `ask` if it is not known.
    pub fn version(
        &self,
        id: &TableId,
        compared: Compared,
        ask: impl FnOnce() -> Result<Option<Digest>>,
    ) -> Result<Option<Digest>> {
        if let Some(known) = self.known_version(id, compared) {
            return Ok(known);
        }
        self.learn(ask, |catalog, version| {
            catalog.versions.insert((id.clone(), compared), version);
        })
    }

    /// The views and macros that were made by hand, from `ask` if they are not known.
    pub fn definitions(
        &self,
        ask: impl FnOnce() -> Result<Vec<(TableId, String)>>,
    ) -> Result<Arc<Vec<(TableId, String)>>> {
        if let Some(known) = &self.catalog.lock().definitions {
            return Ok(known.clone());
        }
        self.learn(|| ask().map(Arc::new), |catalog, definitions| catalog.definitions = Some(definitions))
    }

    fn learn<T: Clone>(&self, ask: impl FnOnce() -> Result<T>, keep: impl FnOnce(&mut Catalog, T)) -> Result<T> {
        let age = self.catalog.lock().age;
        let answer = ask()?;
        let mut catalog = self.catalog.lock();
        if catalog.age == age {
            keep(&mut catalog, answer.clone());
        }
        Ok(answer)
    }
}
