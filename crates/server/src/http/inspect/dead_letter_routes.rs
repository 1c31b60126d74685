//! Where the dead letters of each queue would go, for a map of the topology.

use serde_json::json;
use weirmq_core::Broker;

use crate::forms::dead_letter_routes::define;
use crate::forms::json::merged;
use crate::http::writer::{self, JSON};
use crate::http::{Call, Reply};
use crate::walk;

/// So few rows take less than an answer may have without a share of memory.
const JUDGED_AT_ONCE: usize = 32;

pub(in crate::http) async fn list(call: Call) -> Reply {
    let mut walk = walk::queues(call.vhosts().await?);
    call.allow_parameters(&[])?;
    let judge = |broker: &mut Broker, id| {
        let route = broker.hub_mut().dead_letter_route(id, None)?;
        let (hub, spec) = (broker.hub(), broker.hub().queue(id)?.spec());
        let names = json!({"vhost": hub.vhost(spec.vhost).ok()?.spec().name, "queue": spec.name});
        Some(merged(names, define(hub, &route)))
    };
    writer::answer(JSON, async move |mut out| {
        out.open_list();
        while let Some(ids) = walk.next_page(&call.app.engine).await {
            for ids in ids.chunks(JUDGED_AT_ONCE) {
                for row in call.app.engine.gather(ids, judge).await {
                    out.item(&row.to_string()).await?;
                }
            }
        }
        out.text("]");
        out.finish().await
    })
    .await
}
