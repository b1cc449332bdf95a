//! One node's turn: gathers its facts, asks the planner once, and has the step carried out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::asks::Asks;
use super::build::{self, Build, Logic};
use super::checks;
use super::frontier::Task;
use super::history::Draft;
use super::memory::Idle;
use super::observe::{self, Observer};
use super::outcome::{self, Account, Ended};
use super::run::Run;
use super::scheduler::Turns;
use crate::cancel::{Cancel, Stop};
use crate::error::{Error, Result, catch_panic};
use crate::graph::{Node, SharedWrite};
use crate::inputs::Pins;
use crate::ledger::{Built, Entry, Inputs, NodeRecord, Standing, Status};
use crate::plan::{self, Ask, Earlier, Facts, Meanwhile, Reason, Step, Work, history, upkeep};
use crate::sql::TableId;
use crate::sql::clock::ClockUse;

/// How long a node that is stopped before its turn may take to show whether it had work.
const GLANCE: Duration = Duration::from_secs(2);

pub struct Job<'a> {
    pub run: &'a Run<'a>,
    pub turns: &'a Turns<'a>,
    pub asks: &'a Asks<'a>,
    pub draft: &'a Draft,
    pub node: &'a Arc<Node>,
}

pub enum Turn {
    Ended(Box<Ended>),
    /// The scheduler has put it off. These are the things that it writes, if that is known.
    MustWait(BTreeSet<SharedWrite>),
}

/// The planner's step, with what it rests on.
struct Decision {
    step: Step,
    record: Arc<NodeRecord>,
    inputs: Inputs,
    earlier: Option<Earlier>,
}

impl Job<'_> {
    /// `culprit` is the node upstream that could not be built, if there is one.
    pub fn take(&self, task: &Task, culprit: Option<TableId>, writes: &BTreeSet<SharedWrite>) -> Turn {
        let node = self.node;
        let stop = self.turns.stop_of(&self.node.id);
        let ended = |ended| Turn::Ended(Box::new(ended));
        match (task, stop, culprit) {
            (Task::LateTests(_), Some(_), _) | (Task::LateTests(_), _, Some(_)) => return ended(Ended::default()),
            // A user's stop is recorded with a node that has work, so that the next run does not start it.
            (_, Some(stop), _) if stop != Stop::Requested => return ended(outcome::cancelled(node, stop)),
            (_, _, Some(culprit)) => return ended(outcome::blocked(node, self.run.graph, culprit)),
            _ => {}
        }
        let Some(cancel) = self.turns.begin(node, self.run.graph, writes) else {
            return stop.map_or_else(|| Turn::MustWait(writes.clone()), |stop| ended(outcome::cancelled(node, stop)));
        };
        let observer = Observer { cancel: &cancel, ..self.run.observer };
        let ask = self.asks.of(&node.id);
        match task {
            Task::LateTests(_) => ended(self.test_late(observer, &ask)),
            Task::Turn(_) if self.is_still_idle(observer) => ended(Ended::default()),
            // The tables that it reads may have other columns by now.
            Task::Turn(_) => match observer.typer().node(node) {
                Ok(node) => Job { node: &node, ..*self }.take_turn(observer, &ask, stop, Ok(())),
                Err(error) => self.take_turn(observer, &ask, stop, Err(error)),
            },
        }
    }

    fn take_turn(&self, observer: Observer<'_>, ask: &Ask, stop: Option<Stop>, typing: Result<()>) -> Turn {
        let node = self.node;
        let store = observer.store;
        self.forget_idleness();
        let mut account = Account::open(self.run, node, ask);
        let glance = stop.map(|_| Cancel::after(GLANCE));
        let decision = catch_panic(|| {
            typing?;
            self.decide(Observer { cancel: glance.as_ref().unwrap_or(observer.cancel), ..observer }, ask)
        });
        if let Some(stop) = stop {
            observer.cancel.stop(stop);
        } else if decision.as_ref().is_ok_and(|decision| !self.asks.allow(&node.id, &decision.step)) {
            let error = Error::OutdatedPlan(Some(node.name().to_owned()));
            return Turn::Ended(Box::new(Ended::refused(node, error)));
        } else if decision.as_ref().is_ok_and(|decision| decision.step.has_work()) {
            let writes = node.shared_writes();
            if !self.begin_work(&writes) {
                self.turns.step_back(&node.id);
                return Turn::MustWait(writes);
            }
        }
        let result = match &decision {
            Ok(decision) => catch_panic(|| self.carry_out(observer, decision, ask, &mut account)),
            Err(error) => Err(error.clone()),
        };
        let decision = decision.ok();
        let (ended, entries) = account.close(decision.as_ref().map(|decision| &decision.step), result);
        if let Some(decision) = decision
            && ended.is_uneventful()
            && entries.is_empty()
            && self.can_idle(&decision.record)
        {
            let inputs = decision.inputs.can_change().then(|| Arc::new(decision.inputs));
            store
                .memory
                .idle
                .lock()
                .insert(node.id.clone(), Idle { node: node.clone(), record: decision.record, inputs });
        }
        store.note(entries);
        Turn::Ended(Box::new(ended))
    }

    fn decide(&self, observer: Observer<'_>, ask: &Ask) -> Result<Decision> {
        let run = self.run;
        let node = self.node;
        let store = observer.store;
        let inputs = observe::inputs(observer, node)?;
        let earlier = observe::earlier(observer, node, &store.node(&node.id));
        let ledger = store.ledger();
        let facts = Facts {
            graph: run.graph,
            ledger: &ledger,
            has_table: &|id| store.has_table(id),
            inputs: &inputs,
            earlier: earlier.as_ref(),
            ask,
            now: run.now,
            profile: run.profile,
        };
        Ok(Decision { step: plan::decide(node, facts), record: ledger.node(&node.id), inputs, earlier })
    }

    fn begin_work(&self, writes: &BTreeSet<SharedWrite>) -> bool {
        self.run.observer.files.begin_build();
        self.draft.open();
        self.turns.begin_work(&self.node.id, writes)
    }

    fn carry_out(
        &self,
        observer: Observer<'_>,
        decision: &Decision,
        ask: &Ask,
        account: &mut Account<'_>,
    ) -> Result<()> {
        let node = self.node;
        let store = observer.store;
        if matches!(decision.step, Step::StillFailing(_) | Step::Interrupted) {
            return Ok(());
        }
        if let Some(staging) =
            upkeep::abandoned_staging(node, &decision.record, &|id| store.has_table(id), self.run.now)
        {
            build::discard_staging(observer, node, staging)?;
        }
        match &decision.step {
            Step::Build { reason, work, if_held } => {
                account.standing = Standing::Following;
                self.perform(observer, decision, Logic::New, reason, work, account)?;
                if let Some(risk) = account.done.risk.take() {
                    let reason = account.done.reason.take().unwrap_or_else(|| reason.clone());
                    let reason = (reason != Reason::TableFound).then_some(&reason);
                    account.standing = Standing::Held(history::hold(node, &store.ledger(), reason, &risk));
                    self.meanwhile(observer, decision, if_held, account)?;
                }
            }
            Step::Hold(hold, meanwhile) => {
                account.standing = Standing::Held(hold.clone());
                self.meanwhile(observer, decision, meanwhile, account)?;
            }
            Step::Pinned(meanwhile) => self.meanwhile(observer, decision, meanwhile, account)?,
            Step::Idle => account.standing = Standing::Following,
            Step::Skip(_) | Step::StillFailing(_) | Step::Interrupted => {}
        }
        if !matches!(decision.step, Step::Skip(_))
            && upkeep::lacks_metadata(node, &store.node(&node.id))
            && store.has_table(&node.id)
        {
            observer.session_for(node)?.apply_metadata()?;
            if let Some(built) = store.node(&node.id).built.clone() {
                store.note(vec![Entry::built(&node.id, Built { layout: node.layout.clone(), ..built })]);
            }
        }
        if !checks::run_late(self.run.graph, node) {
            self.test(observer, ask, account)?;
        }
        Ok(())
    }

    fn meanwhile(
        &self,
        observer: Observer<'_>,
        decision: &Decision,
        meanwhile: &Meanwhile,
        account: &mut Account<'_>,
    ) -> Result<()> {
        match meanwhile {
            Meanwhile::Nothing => {}
            Meanwhile::CannotLoad => {
                account.done.note("it loads no new rows meanwhile: its earlier SQL can no longer be rendered")
            }
            Meanwhile::StillFailing(failure) => account.standing_failure = Some(failure.clone()),
            Meanwhile::Load(reason, loads) => {
                let work: Vec<Work> = loads.iter().cloned().map(Work::Load).collect();
                self.perform(observer, decision, Logic::AsBuilt, reason, &work, account)?;
            }
        }
        Ok(())
    }

    /// Ends early where a result is held, or a file is still being written.
    fn perform(
        &self,
        observer: Observer<'_>,
        decision: &Decision,
        logic: Logic,
        reason: &Reason,
        work: &[Work],
        account: &mut Account<'_>,
    ) -> Result<()> {
        let (node, inputs) = match (logic, &decision.earlier) {
            (Logic::AsBuilt, Some(earlier)) => (&earlier.node, &earlier.inputs),
            _ => (&**self.node, &decision.inputs),
        };
        account.attempt(node, inputs, reason);
        observer.cancel.check()?;
        let status = Status { standing: account.standing.clone(), ..account.status.clone() };
        let build = Build {
            run: self.run,
            observer,
            node,
            inputs,
            logic,
            decided: &decision.record,
            status: &status,
            reason: reason.clone(),
            as_of: observer.store.next_number(),
            started: Instant::now(),
            pins: &Pins::default(),
            reading: Arc::default(),
        };
        account.done.add(build::keep_unknown_tables(&build)?);
        for work in work {
            account.done.add(build::perform(&build, work)?);
            if account.done.risk.is_some() || account.done.waits_for.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn test(&self, observer: Observer<'_>, ask: &Ask, account: &mut Account<'_>) -> Result<()> {
        if checks::are_stale(observer, self.node, account.status.tests.as_ref(), ask) {
            observer.cancel.check()?;
            self.turns.begin_work(&self.node.id, &BTreeSet::new());
            account.tested(checks::run(observer, &*observer.typer().node(self.node)?, self.run.flags)?);
        }
        Ok(())
    }

    fn test_late(&self, observer: Observer<'_>, ask: &Ask) -> Ended {
        let mut account = Account::open(self.run, self.node, ask);
        if self.test(observer, ask, &mut account).is_err() {
            return Ended::default();
        }
        let (ended, entries) = account.close_late_tests();
        observer.store.note(entries);
        ended
    }

    fn is_still_idle(&self, observer: Observer<'_>) -> bool {
        let node = self.node;
        let store = observer.store;
        let Some(idle) = store.memory.idle.lock().get(&node.id).cloned() else { return false };
        self.asks.are_routine()
            && Arc::ptr_eq(&idle.node, node)
            && Arc::ptr_eq(&idle.record, &store.node(&node.id))
            && idle.inputs.is_none_or(|then| observe::inputs(observer, node).is_ok_and(|now| now == *then))
    }

    /// Whatever makes a node be decided again can matter to its readers too.
    fn forget_idleness(&self) {
        let mut idle = self.run.observer.store.memory.idle.lock();
        for id in self.run.graph.children(&self.node.id).iter().chain([&self.node.id]) {
            idle.remove(id);
        }
    }

    /// Not where time alone can give the node work, or others write to the warehouse meanwhile.
    fn can_idle(&self, record: &NodeRecord) -> bool {
        let has_plain_tests = self.node.tests.iter().all(|test| {
            test.files.is_empty()
                && test.hidden.clock != ClockUse::Date
                && test.reads.iter().all(|id| self.run.graph.defines(id))
        });
        has_plain_tests
            && self.node.policy.schedule.is_none()
            && record.staging.is_none()
            && !self.run.observer.warehouse.capabilities().is_shared
    }
}
