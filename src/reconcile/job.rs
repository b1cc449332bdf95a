//! One node's turn: does what was decided, retries, and records how it went.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use chrono::TimeDelta;

use super::observe::Observer;
use super::pass::Pass;
use super::store::aside_name;
use super::{NodeReport, Outcome, PartitionCounts, checks};
use crate::cancel::Cancel;
use crate::diagnostic::{Refusal, catch_panic};
use crate::graph::{Bindings, Kind, Layout, Node, Script, SideEffects};
use crate::inputs::Pins;
use crate::ledger::{Built, Entry, Hold, Inputs, NodeRecord, Status};
use crate::plan::{self, Action, Ask, Facts, Step, ancestry, history};
use crate::sql::TableId;
use crate::warehouse::Session;

pub struct Job<'a> {
    pub pass: &'a Pass<'a>,
    pub node: &'a Node,
    pub ask: Ask,
    pub cancel: Cancel,
    pub pins: Pins,
    pub inputs: Inputs,
    /// What the node's status becomes. It is committed with the node's rows.
    pub status: Status,
    pub report: NodeReport,
    pub started: Instant,
    pub is_due: bool,
    pub takes_shortcuts: bool,
    /// What a user restated, here or upstream, for the node's readers to restate too.
    pub backfill: std::collections::BTreeSet<String>,
    /// Whether, beside a backfill, it also absorbs an ordinary change.
    pub has_new_data: bool,
    /// Whether its table has been given its layout in this turn.
    is_described: bool,
    step: Result<Step>,
}

pub struct Finished {
    pub id: TableId,
    pub report: Option<NodeReport>,
    /// Set when readers must wait: the node that is at fault.
    pub blocker: Option<TableId>,
    pub entries: Vec<Entry>,
    /// The request was wrong, not the node.
    pub refusal: Option<anyhow::Error>,
}

impl Finished {
    pub fn untouched(id: &TableId) -> Self {
        Self { id: id.clone(), report: None, blocker: None, entries: Vec::new(), refusal: None }
    }
}

impl<'a> Job<'a> {
    pub fn new(pass: &'a Pass<'a>, node: &'a Node, ask: Ask) -> Self {
        let mut status = pass.store.node(&node.id).status.clone();
        let is_due = plan::is_due(node, &status, pass.now);
        // A last tick in the future means that the clock was set back.
        let last_tick = status.ticked.filter(|ticked| !is_due && *ticked <= pass.now);
        status.ticked = node.policy.schedule.as_ref().map(|_| last_tick.unwrap_or(pass.now));
        status.tests = status.tests.filter(|_| !node.tests.is_empty());
        let mut job = Self {
            pass,
            node,
            ask,
            cancel: Cancel::default(),
            pins: Pins::default(),
            inputs: Inputs::default(),
            status,
            report: NodeReport::new(&node.id, node.name(), Outcome::Unchanged, ""),
            started: Instant::now(),
            is_due,
            takes_shortcuts: true,
            backfill: Default::default(),
            has_new_data: false,
            is_described: false,
            step: Ok(Action::Nothing.because("")),
        };
        job.step = catch_panic(|| job.decide());
        job
    }

    fn decide(&mut self) -> Result<Step> {
        self.inputs = self.pass.observer().inputs(self.node)?;
        Ok(self.with_facts(|facts| plan::decide(self.node, facts)))
    }

    pub fn with_facts<T>(&self, ask_planner: impl FnOnce(Facts<'_>) -> T) -> T {
        let pass = self.pass;
        let exists = pass.store.is_in_place(&self.node.id);
        ask_planner(Facts {
            graph: pass.graph,
            ledger: &pass.store.ledger(),
            exists,
            inputs: &self.inputs,
            ask: &self.ask,
            now: pass.now,
            is_dev: pass.is_dev,
        })
    }

    pub fn needs_warehouse(&self) -> bool {
        match self.step.as_ref().map(|step| &step.action) {
            Ok(Action::Nothing) => {
                self.has_tests_to_run() || self.outdated_aside().is_some() || self.lacks_description()
            }
            Ok(Action::Skip | Action::StillFailing(_)) | Err(_) => false,
            Ok(_) => true,
        }
    }

    pub fn record(&self) -> Arc<NodeRecord> {
        self.pass.store.node(&self.node.id)
    }

    pub fn session(&self) -> Result<Box<dyn Session + 'a>> {
        self.pass.observer().session_for(self.node, &self.cancel)
    }

    /// One that stops when this job does.
    pub fn observer(&self) -> Observer<'_> {
        Observer { cancel: &self.cancel, ..self.pass.observer() }
    }

    pub fn applied_layout(&self) -> Arc<Layout> {
        self.record().layout()
    }

    fn lacks_description(&self) -> bool {
        let is_lacking =
            |built: &Built| built.layout != self.node.layout && built.definition.logic == self.node.definition.logic;
        self.record().built.as_ref().is_some_and(is_lacking) && self.pass.store.has_table(&self.node.id)
    }

    pub fn billed(&self) -> u64 {
        self.pass.warehouse.cloud().map_or(0, |cloud| cloud.billed(Some(&self.node.id)))
    }

    pub fn script(&self, bindings: Bindings<'_>) -> Result<Script> {
        self.node.template.script(bindings)?.try_map(|sql| self.prepare(sql, self.node.kind() == Kind::View))
    }

    /// SQL with its files ready to be read. They stay so until the job ends, or its batch does.
    pub fn prepare(&self, sql: &str, is_stored: bool) -> Result<String> {
        self.pass.files.prepare(sql, self.node.dialect(), is_stored, &self.pins, &self.cancel)
    }

    pub fn show(&self, detail: String) {
        self.pass.control.progress.lock().running.insert(self.node.id.clone(), detail);
    }

    pub fn run(mut self) -> Finished {
        self.started = Instant::now();
        self.report.started_ms = self.pass.started.elapsed().as_millis() as u64;
        let mut finished = Finished::untouched(&self.node.id);
        let step = std::mem::replace(&mut self.step, Ok(Action::Nothing.because("")));
        let is_idle = matches!(step, Ok(Step { action: Action::Nothing, .. }));
        let blocks = match catch_panic(|| self.perform_and_test(step?)) {
            Ok(blocks) => blocks,
            Err(error) if error.is::<Refusal>() && self.ask.forced => {
                return Finished { refusal: Some(error), blocker: Some(finished.id.clone()), ..finished };
            }
            Err(error) => {
                self.fail(&error);
                true
            }
        };
        let record = self.record();
        if self.status != record.status {
            finished.entries.push(Entry::Status(finished.id.clone(), Box::new(self.status.clone())));
        }
        finished.entries.extend((is_idle || self.is_described).then(|| self.restamped(&record)).flatten());
        if !record.owed.is_empty() && plan::without_stray_debts(&finished.id, &self.pass.store.ledger()).owed.is_empty()
        {
            finished.entries.push(Entry::Settled(finished.id.clone()));
        }
        // What is skipped by choice holds readers back only if they would find no table.
        let graph = self.pass.graph;
        let reads_it = |child: &TableId| {
            graph.nodes.get(child).is_some_and(|child| child.definition.reads().any(|id| *id == finished.id))
        };
        let is_read = !matches!(self.node.kind(), Kind::Assertion | Kind::Operation)
            && self.pass.store.object(&finished.id).is_none()
            && graph.children(&finished.id).iter().any(reads_it);
        let is_lacking = record.built.is_none() && (self.report.outcome != Outcome::Skipped || is_read);
        finished.blocker = (blocks || is_lacking).then(|| finished.id.clone());
        self.report_partitions(&record);
        self.report.bytes_billed = self.pass.warehouse.cloud().map(|_| self.billed());
        self.report.elapsed_ms = self.started.elapsed().as_millis() as u64;
        self.report.reason = crate::secrets::redact_credentials(&self.report.reason);
        let is_worth_telling =
            self.report.outcome != Outcome::Unchanged || !self.report.notes.is_empty() || self.report.error.is_some();
        finished.report = is_worth_telling.then_some(self.report);
        finished
    }

    /// Returns whether readers must wait.
    fn perform_and_test(&mut self, step: Step) -> Result<bool> {
        self.report.is_standing = true;
        if let Action::StillFailing(error) = step.action {
            (self.report.outcome, self.report.reason, self.report.error) = (Outcome::Failed, step.reason, Some(error));
            self.report_budget();
            return Ok(true);
        }
        self.status.failure = None;
        let waited_for = self.status.waits_for.take();
        if !matches!(step.action, Action::Hold | Action::Pinned | Action::Skip) {
            (self.status.hold, self.status.pinned_against) = (None, None);
        }
        if let Some(aside) = self.outdated_aside() {
            self.discard_aside(&aside)?;
        }
        let is_skipped = step.action == Action::Skip;
        self.guarded(step)?;
        if let Some(file) = self.status.waits_for.as_deref().filter(|_| self.status.hold.is_none()) {
            self.report.outcome = Outcome::Held;
            self.report.reason = crate::wording::waiting_for(file);
            self.report.is_standing &= waited_for == self.status.waits_for;
        }
        if !is_skipped && self.lacks_description() {
            self.session()?.describe_table()?;
            self.is_described = true;
        }
        if self.has_tests_to_run() {
            self.status.tests = Some(checks::run(self.pass, self.node, &self.cancel)?);
            self.report.is_standing = false;
        }
        let is_late = checks::run_late(self.pass.graph, self.node);
        Ok(!is_late && checks::report(self.node, &self.status, &mut self.report) || self.status.failure.is_some())
    }

    /// Where a crash or a failure would leave writes that cannot be undone, says so in the ledger first.
    fn guarded(&mut self, step: Step) -> Result<()> {
        let has_work = !matches!(step.action, Action::Nothing | Action::Skip | Action::Hold | Action::Pinned);
        if has_work {
            self.keep_unknown_tables()?;
        }
        let is_operation = self.node.kind() == Kind::Operation;
        if has_work
            && self.node.side_effects == SideEffects::Outside
            && (is_operation || self.pass.warehouse.cloud().is_some())
        {
            let started = Status { is_cut_off: true, ..self.record().status.clone() };
            self.pass
                .store
                .commit(&mut *self.session()?, vec![Entry::Status(self.node.id.clone(), Box::new(started))])?;
        }
        self.status.is_cut_off &= !has_work;
        self.perform(step)
    }

    pub fn perform(&mut self, step: Step) -> Result<()> {
        self.report.reason.clone_from(&step.reason);
        let replaces_history = matches!(step.action, Action::Rebuild(_)) && self.history().is_some();
        let loads =
            matches!(step.action, Action::Rebuild(_) | Action::Increment | Action::Partitions | Action::Backfill(_));
        if loads
            && self.node.accumulates()
            && let Some(file) = self.file_to_wait_for(replaces_history)?
        {
            // A hold ends only once the rebuild has been made.
            let known = self.record().status.clone();
            self.status.hold = self.status.hold.take().or(known.hold);
            self.status.pinned_against = known.pinned_against;
            self.status.waits_for = Some(file);
            return Ok(());
        }
        match &step.action {
            Action::Nothing | Action::StillFailing(_) => Ok(()),
            Action::Skip => {
                self.report.outcome = Outcome::Skipped;
                Ok(())
            }
            Action::Hold => self.hold(step.reason, self.status.hold.as_ref().is_some_and(|hold| hold.was_built)),
            Action::Pinned => {
                self.report.notes.push(step.reason);
                self.load_as_before()
            }
            Action::Whole(_) if self.node.kind() == Kind::Operation => self.run_operation(),
            Action::Whole(changed) => self.passing_on_backfill().retrying(|job| job.build_whole(changed.clone())),
            Action::Slice { keys, reach } => self.passing_on_backfill().retrying(|job| job.build_slice(keys, reach)),
            Action::Backfill(partitions) => self.retrying(|job| job.restate(partitions)),
            Action::Increment => self.increment(),
            Action::Partitions => self.load_partitions(),
            Action::Rebuild(changed) => self.rebuild(changed.clone()),
            Action::Adopt => self.adopt(),
            Action::Revert(generation) => self.revert(*generation),
            Action::Patch => self.patch(),
            Action::Export => self.export(),
        }
    }

    /// A derived node that absorbs a backfill hands it on to the accumulating nodes that read it.
    fn passing_on_backfill(&mut self) -> &mut Self {
        let record = self.record();
        self.backfill = record.owed.values().flat_map(|owed| owed.backfill.iter().cloned()).collect();
        self.has_new_data = record.owed.values().any(|owed| owed.has_new_data);
        self
    }

    /// Decides the node again after a step that changed its record, and loads what it lacks.
    pub fn catch_up(&mut self) -> Result<()> {
        let reason = self.report.reason.clone();
        let step = self.with_facts(|facts| plan::decide(self.node, facts));
        self.perform(Step { reason, ..step })
    }

    pub fn hold(&mut self, reason: String, was_built: bool) -> Result<()> {
        let logic = ancestry::whole_logic(self.node, &self.pass.store.ledger());
        let earlier =
            self.record().status.hold.clone().filter(|earlier| earlier.logic == logic && earlier.reason == reason);
        self.status.hold = Some(Hold {
            logic,
            reason: reason.clone(),
            was_built: was_built && (earlier.is_some() || !self.report.is_standing),
        });
        self.report.is_standing &= earlier.is_some();
        self.load_as_before()?;
        (self.report.outcome, self.report.reason) = (Outcome::Held, reason);
        self.report.notes.extend(history::ways_on(self.node, &self.record()));
        Ok(())
    }

    /// Keeps an accumulating node fresh under the definition that its table was built from.
    fn load_as_before(&mut self) -> Result<()> {
        let Some(built) = self.record().built.clone().filter(|_| self.record().accumulates()) else { return Ok(()) };
        let is_same = built.definition.logic == self.node.definition.logic;
        let Some(mut node) =
            is_same.then(|| self.node.clone()).or_else(|| self.pass.project.revive(self.node, &built.definition))
        else {
            self.report
                .notes
                .push("it loads no new rows meanwhile: its earlier SQL can no longer be rendered".to_owned());
            return Ok(());
        };
        node.policy.clone_from(&self.node.policy);
        let ask = Ask { is_held: true, full: false, ..self.ask.clone() };
        let mut job =
            Job { cancel: self.cancel.clone(), status: self.status.clone(), ..Job::new(self.pass, &node, ask) };
        let step = std::mem::replace(&mut job.step, Ok(Action::Nothing.because("")))?;
        if let Action::StillFailing(error) = step.action {
            (self.status.failure, self.report.error) = (self.record().status.failure.clone(), Some(error));
            return Ok(());
        }
        job.report = self.report.clone();
        if let Err(error) = job.perform(step) {
            job.fail(&error);
        }
        (self.status, self.report) = (job.status, job.report);
        Ok(())
    }

    fn has_tests_to_run(&self) -> bool {
        checks::are_stale(self.node, &self.pass.observer(), &self.status, &self.ask)
            && !checks::run_late(self.pass.graph, self.node)
    }

    /// A half-finished rebuild that can no longer be resumed.
    fn outdated_aside(&self) -> Option<Built> {
        let aside = self.record().aside.clone()?;
        let is_current = aside.definition.logic == self.node.definition.logic
            && (self.record().built.is_none() || self.pass.now - aside.at < TimeDelta::days(1));
        let is_intact = aside.columns.is_empty() || self.pass.store.object(&aside_name(&aside).id()).is_some();
        (!is_current || !is_intact).then_some(aside)
    }

    /// The node's record with what changed around it without touching its rows.
    fn restamped(&self, record: &NodeRecord) -> Option<Entry> {
        let (built, definition, ledger) = (record.built.as_ref()?, &self.node.definition, self.pass.store.ledger());
        let has_new_ancestors = record.owed.is_empty()
            && self.node.accumulates()
            && self.status.hold.is_none()
            && self.status.pinned_against.is_none()
            && built.ancestry.as_ref().is_none_or(|known| known.nodes != ancestry::of_nodes(definition, &ledger));
        let is_redefined = built.definition.details != definition.details
            || built.definition.listing != definition.listing
            || !built.definition.has_same_reads(definition);
        (is_redefined || has_new_ancestors || self.is_described).then(|| {
            let mut ancestry = built.ancestry.clone();
            if has_new_ancestors {
                ancestry = Some(ancestry::of(definition, &ledger, built.ancestry.as_ref()));
            }
            let layout = if self.is_described { &self.node.layout } else { &built.layout }.clone();
            Entry::built(
                self.node.id.clone(),
                Built { definition: definition.clone(), ancestry, layout, ..built.clone() },
            )
        })
    }

    fn report_partitions(&mut self, record: &NodeRecord) {
        if self.node.partitioning.is_none() || self.report.outcome == Outcome::Skipped {
            return;
        }
        let counts = self.report.partitions.get_or_insert(PartitionCounts::default());
        counts.errored = record.errored_partitions().count();
        counts.missing = record.partitions().values().filter(|partition| partition.is_missing).count();
        if let Some((key, first)) = record.errored_partitions().next().filter(|_| self.report.error.is_none()) {
            let (label, cause) =
                (plan::partitions::label(key, &first.data), first.error.as_deref().unwrap_or_default());
            let error = self.node.error(format!(
                "{} errored, first {label}: {cause}",
                crate::wording::count(counts.errored, "partition")
            ));
            self.report.error = Some(error.hint(format!(
                "list them with `downriver partitions {} --errored`",
                crate::wording::shell_word(self.node.name())
            )));
            if self.report.outcome == Outcome::Unchanged {
                self.report.outcome = Outcome::Failed;
            }
        }
    }
}
