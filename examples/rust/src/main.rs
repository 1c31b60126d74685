//! Runs the recipes against the broker at `AMQP_URL`: `weirmq-recipes [RECIPE] [usual | weirmq]`.

mod daily_reminder;
mod demo;
mod device_order;
mod expired_to_database;
mod flash_sale;
mod long_job;
mod rate_limit;
mod redis_burst;
mod reliable_publish;
mod reminder;
mod reprocess;
mod retry;
mod retry_after;
mod tenants;
mod unpaid_order;
mod what_happened;

use std::pin::Pin;

use anyhow::{Context, Result, ensure};

use crate::demo::Demo;

type Way = for<'a> fn(&'a Demo) -> Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

macro_rules! both_ways {
    ($($recipe:ident),*) => {[$(
        (stringify!($recipe), "usual", (|demo| Box::pin($recipe::usual_way(demo))) as Way),
        (stringify!($recipe), "weirmq", (|demo| Box::pin($recipe::weirmq_way(demo))) as Way),
    )*]};
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let all = both_ways![
        unpaid_order,
        reminder,
        flash_sale,
        rate_limit,
        retry,
        expired_to_database,
        device_order,
        reliable_publish,
        redis_burst,
        tenants,
        retry_after,
        daily_reminder,
        long_job,
        reprocess,
        what_happened
    ];
    let words: Vec<String> = std::env::args().skip(1).collect();
    let chosen: Vec<_> = all.iter().filter(|(recipe, way, _)| words.iter().all(|w| w == recipe || w == way)).collect();
    let recipes: Vec<_> = all.iter().step_by(2).map(|(recipe, ..)| *recipe).collect();
    ensure!(!chosen.is_empty(), "usage: weirmq-recipes [{}] [usual | weirmq]", recipes.join(" | "));
    for (recipe, way, run) in chosen {
        Demo::run(run).await.with_context(|| format!("{recipe}, {way} way"))?;
        println!("{recipe}.rs, {way} way: ok");
    }
    Ok(())
}
