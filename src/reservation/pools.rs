//! Stages that name their nodes, by a selector or tolerations.

use super::booking::{BookedStage, Booking};
use super::curve::Curve;
use super::plan::Plan;
use super::refusal::Refusal;
use super::request::{PlanningContext, Stage};
use crate::model::{Constraints, Quantity, Resources};

impl PlanningContext {
    /// What can be booked of each node that meets the constraints. `None` if the nodes are not
    /// known.
    fn pool(&self, constraints: &Constraints) -> Option<impl Iterator<Item = &Resources>> {
        let usable = self
            .bookable
            .iter()
            .filter(|(node, _)| constraints.selects(node) && constraints.tolerates_all(node));
        (!self.bookable.is_empty()).then(|| usable.map(|(_, free)| free))
    }

    /// How many of a stage's containers its nodes hold. `None` if it names none, or they are not known.
    pub(super) fn places_for(&self, stage: &Stage) -> Option<u64> {
        let pool = self.pool(stage.nodes.as_ref()?)?;
        Some(pool.map(|free| u64::from(free.holds(&stage.size))).sum())
    }
}

impl Plan {
    /// The planner goes by the whole cluster. This checks its result against each stage's own nodes,
    /// beside the stages that name the same ones.
    pub(super) fn check_pools(
        &self,
        booking: &Booking,
        context: &PlanningContext,
    ) -> Result<(), Refusal> {
        for (stage, BookedStage { name, size, gang, nodes }) in booking.stages.iter().enumerate() {
            let Some(pool) = nodes.as_ref().and_then(|nodes| context.pool(nodes)) else { continue };
            let (mut all, mut load) = (Resources::default(), Curve::<Resources>::default());
            pool.for_each(|free| all.add(free));
            for other in self
                .bookings()
                .filter(|other| other.stages.iter().any(|own| own.nodes == *nodes))
                .chain([booking])
            {
                for period in other
                    .within(booking.extent())
                    .filter(|period| other.stages[period.stage].nodes == *nodes)
                {
                    let amount = other.amount(&period);
                    load.change(period.span, |load| load.add(&amount));
                }
            }
            for period in booking.periods.iter().filter(|period| period.stage == stage) {
                for (span, load) in load.over(period.span.clone()) {
                    let Some((resource, each)) =
                        size.iter().find(|(name, _)| load.get(name) > all.get(name))
                    else {
                        continue;
                    };
                    let free = (all.get(resource) + each.times(period.count) - load.get(resource))
                        .max(Quantity::ZERO);
                    return Err(Refusal::NoRoom {
                        stage: name.clone(),
                        resource: resource.into(),
                        span,
                        free,
                        gangs: period.count / gang,
                        each: each.times(*gang),
                    });
                }
            }
        }
        Ok(())
    }
}
