//! Between the resource and the planner: a spec as a request, and a booking as a status and back.

use std::ops::Range;

use jiff::Timestamp;

use super::booking::{Booking, Period, Shifts};
use super::refusal::Refusal;
use super::request::{PlanningContext, Repeat, Request, Stage};
use super::resource::{self, Allocation, Spec, Status};
use super::schedule::Schedule;
use super::{Tick, tick_after, timestamp, up};
use crate::model::syntax::Quoted;
use crate::model::{Namespace, QueuePath, User, options};

/// Reads a duration as whole seconds, rounded up.
pub fn seconds(text: &str) -> Result<Tick, options::BadDuration> {
    let time = options::duration(text)?;
    Ok(time.as_secs() + i64::from(time.subsec_nanos() > 0))
}

fn invalid(problem: impl std::fmt::Display) -> Refusal {
    Refusal::Invalid(problem.to_string())
}

impl Spec {
    /// A cron request's window is moved to the schedule's first time. If a recurring request's first
    /// window has ended by `now`, it is moved to the next whole one.
    pub fn request(&self, owner: &str, now: Tick) -> Result<Request, Refusal> {
        let window = tick_after(self.arrival)..self.deadline.as_second();
        let (repeat, shift) = match &self.repeat {
            Some(repeat) => repeat.read(&window, now)?,
            None => (Repeat::Once, 0),
        };
        let queue = self.queue.as_deref().unwrap_or(QueuePath::ROOT);
        let path = QueuePath::parse(queue).or_else(|| QueuePath::parse(&format!("root.{queue}")));
        Ok(Request {
            owner: owner.into(),
            queue: path
                .ok_or_else(|| invalid(format!("{} is not a queue's name", Quoted(queue))))?,
            arrival: window.start + shift,
            deadline: window.end + shift,
            interpreter: self.interpreter,
            planner: self.planner,
            direction: self.direction,
            repeat,
            stages: self.stages.iter().map(resource::Stage::read).collect::<Result<_, _>>()?,
        })
    }
}

impl resource::Repeat {
    /// Also says how far the window has to move to be that of the first occurrence to plan.
    fn read(&self, window: &Range<Tick>, now: Tick) -> Result<(Repeat, Tick), Refusal> {
        let &Range { start: arrival, end: deadline } = window;
        match (&self.every, &self.cron, &self.time_zone) {
            (Some(every), None, None) => {
                let period = seconds(every).map_err(invalid)?;
                let shift =
                    if deadline <= now && period > 0 { up(now - arrival, period) } else { 0 };
                Ok((Repeat::Every(period), shift))
            }
            (None, Some(cron), zone) => {
                let schedule = Schedule::parse(cron, zone.as_deref().unwrap_or("UTC"))
                    .map_err(|bad| invalid(bad.to_string()))?;
                let first =
                    schedule.times(arrival).next().filter(|first| first + deadline - arrival > now);
                let first = first
                    .or_else(|| schedule.times(now.max(arrival)).next())
                    .ok_or_else(|| invalid("repeat.cron never comes round"))?;
                Ok((Repeat::Cron(Box::new(schedule)), first - arrival))
            }
            _ => Err(invalid("repeat takes `every`, or else `cron` and perhaps `timeZone`")),
        }
    }
}

impl resource::Stage {
    fn read(&self) -> Result<Stage, Refusal> {
        let duration = seconds(&self.duration)
            .map_err(|problem| invalid(format!("stage {}: {problem}", self.name.escape_debug())))?;
        Ok(Stage {
            name: self.name.as_str().into(),
            count: self.count,
            gang: self.gang.unwrap_or(1),
            duration,
            size: self.resources.clone(),
            nodes: self.constraints().map(Into::into),
        })
    }
}

impl PlanningContext {
    pub fn check_queue(&self, queue: &QueuePath) -> Result<(), Refusal> {
        if &**queue == QueuePath::ROOT {
            return Ok(());
        }
        let Some(config) = &self.queues else {
            return Err(invalid(format!(
                "it names the queue {queue}, and the policy has no queues; give a queues.yaml, or \
                 remove spec.queue"
            )));
        };
        if !config.has_leaf(queue) {
            return Err(invalid(format!("{queue} is not a leaf queue in queues.yaml")));
        }
        Ok(())
    }

    pub fn check_access(
        &self,
        queue: &QueuePath,
        namespace: &Namespace,
        user: Option<&User>,
    ) -> Result<(), Refusal> {
        let Some(user) = user else {
            let problem = "it has no user, so it was not admitted by berth; create it again";
            return Err(Refusal::Forbidden(problem.into()));
        };
        let is_cluster = &**queue == QueuePath::ROOT;
        let is_granted = match &self.queues {
            None => self.settings.namespaces.contains(namespace),
            Some(config) => {
                let mut above = queue.lineage().filter_map(|path| config.queues.get(path));
                above.any(|queue| {
                    queue.admin.grants(user) || !is_cluster && queue.submit.grants(user)
                })
            }
        };
        if is_granted {
            return Ok(());
        }
        let needs = match self.queues {
            None => "its namespace in reservations.namespaces of berth.yaml",
            Some(_) if is_cluster => "a place in root's adminacl in queues.yaml, or spec.queue",
            Some(_) => &format!("submit access to {queue}"),
        };
        Err(Refusal::Forbidden(format!("to book this, user {} needs {needs}", Quoted(&user.name))))
    }
}

impl Booking {
    pub fn allocations(&self) -> Vec<Allocation> {
        let allocation = |period: &Period| Allocation {
            stage: self.stages[period.stage].name.to_string(),
            start: timestamp(period.span.start),
            end: timestamp(period.span.end),
            count: period.count,
        };
        self.periods.iter().map(allocation).collect()
    }
}

impl Status {
    /// The booking as it was written, with the cron occurrences that open from `since` on.
    pub fn booking(&self, since: Timestamp) -> Option<(Booking, Request)> {
        let booked = self.booked.as_ref()?;
        let request = booked.spec.request(&booked.user, self.accepted_at?.as_second()).ok()?;
        let period = |allocation: &Allocation| {
            let stage = request.stages.iter().position(|stage| stage.name == allocation.stage)?;
            Some(Period {
                stage,
                span: allocation.start.as_second()..allocation.end.as_second(),
                count: allocation.count,
            })
        };
        let shifts = match &request.repeat {
            Repeat::Once => Shifts::Listed(vec![0]),
            Repeat::Every(period) => Shifts::Every(Some(*period).filter(|period| *period > 0)?),
            Repeat::Cron(schedule) => {
                let from = since.as_second() - (request.deadline - request.arrival);
                let until = booked.checked_until?.as_second();
                let times =
                    schedule.times(from.max(request.arrival)).take_while(|time| *time <= until);
                let kept = times.filter(|time| !booked.skipped.contains(&timestamp(*time)));
                Shifts::Listed(kept.map(|time| time - request.arrival).collect())
            }
        };
        let periods = self.allocations.iter().map(period).collect::<Option<_>>()?;
        Some((request.booking(self.accepted_at?, periods, shifts), request))
    }
}
