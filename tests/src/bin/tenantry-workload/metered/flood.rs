//! A throttled workflow's backlog, at a control point and in a pool, beside another's requests.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use tenantry_meter::{ControlPoint, ThreadPool, Within, Workflow, spawn};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::work_for;

const SAMPLES: usize = 400;

struct Server {
    point: ControlPoint,
    pool: ThreadPool,
    served: AtomicUsize,
    refused: AtomicUsize,
}

fn work() {
    work_for(Duration::from_micros(200));
}

/// Half of the flood comes by each way. The rounds with it and without it take turns.
pub async fn run(requests: usize, rounds: usize) -> Result<()> {
    let point = ControlPoint::operations("test.request");
    let (mut calm, mut flooded, mut figures) = (Vec::new(), Vec::new(), json!(null));
    let memory_before = resident_bytes()?;
    for _ in 0..rounds {
        let pool = ThreadPool::new("test.pool", 2, 32_768, Some(point))?;
        let server = Arc::new(Server { point, pool, served: 0.into(), refused: 0.into() });
        calm.extend(sample(server.clone()).await?);

        let mut flood = JoinSet::new();
        for request in 0..requests {
            let server = server.clone();
            let call = async move {
                let is_served = match request % 2 {
                    0 => server.point.pass(1).await.is_ok(),
                    _ => server.pool.run(work).await.is_ok(),
                };
                if is_served { &server.served } else { &server.refused }.fetch_add(1, Relaxed);
            };
            flood.spawn(call.within(Workflow::new("etl")?));
            while flood.try_join_next().is_some() {}
        }
        sleep(Duration::from_millis(300)).await;
        flooded.extend(sample(server.clone()).await?);
        let [served, refused] = [&server.served, &server.refused].map(|count| count.load(Relaxed));
        figures = json!({"waiting": requests - served - refused, "refused": refused, "memory_bytes": resident_bytes()? - memory_before});
        flood.shutdown().await;
    }
    for (name, mut times) in [("calm", calm), ("flooded", flooded)] {
        times.sort_by(f64::total_cmp);
        figures[name] =
            json!({"p50": times[times.len() / 2], "p99": times[times.len() * 99 / 100]});
    }
    println!("{figures}");
    Ok(())
}

/// Each request of `web` goes both ways.
async fn sample(server: Arc<Server>) -> Result<Vec<f64>> {
    let requests = async move {
        let mut times = Vec::new();
        for _ in 0..SAMPLES {
            let began = Instant::now();
            server.point.pass(1).await?;
            server.pool.run(work).await?;
            times.push(began.elapsed().as_secs_f64());
            sleep(Duration::from_millis(1)).await;
        }
        Ok(times)
    };
    Workflow::new("web")?.scope(|| spawn(requests)).await?
}

fn resident_bytes() -> Result<i64> {
    let pages = std::fs::read_to_string("/proc/self/statm")?;
    let pages: i64 = pages.split(' ').nth(1).context("no resident size")?.parse()?;
    Ok(pages * rustix::param::page_size() as i64)
}
