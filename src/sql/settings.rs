//! SET and RESET of the session's own keys, which are spelt as in Flink.

use std::time::Duration;

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{LogicalPlan, ResetVariable, SetVariable, Statement};

use super::Engine;
use crate::format::options::parse_duration;

const MODE: &str = "execution.runtime-mode";
const INTERVAL: &str = "execution.checkpointing.interval";
const CONSISTENT_READS: &str = "sync.consistent-reads";
pub const TIME_ZONE: &str = "table.local-time-zone";
const DATAFUSION_TIME_ZONE: &str = "datafusion.execution.time_zone";

#[derive(Clone, Copy)]
pub struct SessionSettings {
    pub streaming: bool,
    pub interval: Duration,
    pub consistent_reads: bool,
}

impl Default for SessionSettings {
    fn default() -> Self {
        Self { streaming: false, interval: Duration::from_secs(10), consistent_reads: false }
    }
}

impl SessionSettings {
    pub fn entries(self) -> [(&'static str, String); 3] {
        let mode = if self.streaming { "streaming" } else { "batch" };
        [
            (INTERVAL, format!("{} ms", self.interval.as_millis())),
            (MODE, mode.to_owned()),
            (CONSISTENT_READS, self.consistent_reads.to_string()),
        ]
    }
}

pub async fn set(engine: &Engine, key: String, value: Option<String>) -> Result<()> {
    let default = SessionSettings::default();
    match key.to_lowercase().as_str() {
        MODE => {
            engine.settings.lock().streaming =
                value.map_or(Ok(default.streaming), |text| is_streaming(&text))?
        }
        INTERVAL => {
            engine.settings.lock().interval =
                value.map_or(Ok(default.interval), |text| interval(&text))?
        }
        CONSISTENT_READS => {
            let parsed = value.map_or(Ok(false), |text| text.to_lowercase().parse());
            let Ok(is_on) = parsed else {
                return plan_err!("'{CONSISTENT_READS}' must be 'true' or 'false'");
            };
            engine.settings.lock().consistent_reads = is_on
        }
        TIME_ZONE | DATAFUSION_TIME_ZONE => set_time_zone(engine, value).await?,
        key if key.starts_with("datafusion.") => set_in_datafusion(engine, key, value).await?,
        _ => {
            return plan_err!(
                "there is no setting '{key}', only '{MODE}', '{INTERVAL}', '{CONSISTENT_READS}', '{TIME_ZONE}' and DataFusion's, which SHOW ALL lists"
            );
        }
    }
    Ok(())
}

fn is_streaming(mode: &str) -> Result<bool> {
    match mode.to_lowercase().as_str() {
        "streaming" => Ok(true),
        "batch" => Ok(false),
        _ => plan_err!("'{MODE}' must be 'batch' or 'streaming', not '{mode}'"),
    }
}

fn interval(text: &str) -> Result<Duration> {
    match parse_duration(text) {
        Some(interval) if !interval.is_zero() => Ok(interval),
        _ => plan_err!("'{INTERVAL}' must be a time such as '10 s' or '500 ms', not '{text}'"),
    }
}

async fn set_time_zone(engine: &Engine, zone: Option<String>) -> Result<()> {
    if let Some(unknown) = zone.as_ref().filter(|zone| zone.parse::<Tz>().is_err()) {
        return plan_err!(
            "'{unknown}' is no time zone: give one such as 'Asia/Shanghai' or '+08:00'"
        );
    }
    set_in_datafusion(engine, DATAFUSION_TIME_ZONE, zone).await
}

async fn set_in_datafusion(engine: &Engine, key: &str, value: Option<String>) -> Result<()> {
    let variable = key.to_owned();
    let statement = match value {
        Some(value) => Statement::SetVariable(SetVariable { variable, value }),
        None => Statement::ResetVariable(ResetVariable { variable }),
    };
    engine.context.execute_logical_plan(LogicalPlan::Statement(statement)).await.map(drop)
}
