//! Where a queue's dead letters go.

use serde_json::{Value, json};
use weirmq_core::{DeadLetterRoute, Destination, Hub, RouteProblem};

const MAX_TARGETS_SHOWN: usize = 10;

pub(crate) fn define(hub: &Hub, route: &DeadLetterRoute) -> Value {
    let problem = route.problem.map(|problem| match problem {
        RouteProblem::MissingExchange => "missing_exchange",
        RouteProblem::MissingQueue => "missing_queue",
        RouteProblem::Unbound => "unbound",
        RouteProblem::NoMatch => "no_match",
        RouteProblem::Cycle => "cycle",
        RouteProblem::TargetFull => "target_full",
    });
    let targets = route.targets.iter().take(MAX_TARGETS_SHOWN).filter_map(|id| hub.name_of(Destination::Queue(*id)));
    json!({
        "exchange": route.exchange,
        "routing_key": route.routing_key,
        "at_least_once": route.at_least_once,
        "problem": problem,
        "targets": targets.collect::<Value>(),
        "certain": route.is_certain,
    })
}
