//! Runs one consumer as a process on its own core, and reads what it has used.

use std::process::{Child, Command};
use std::time::Duration;

use pollwright::sim::Server;

use crate::consumers::{Consumer, VARIABLE};

pub fn pin_endpoint() {
    let pinned = Command::new("taskset").args(["-pc", "0", &std::process::id().to_string()]).output();
    assert!(pinned.is_ok_and(|output| output.status.success()), "the benchmark needs taskset, and two cores");
}

pub struct Trial {
    process: Child,
    output: tempfile::NamedTempFile,
}

impl Trial {
    pub fn start(consumer: Consumer, server: &Server) -> Self {
        Self::start_at(consumer, &server.endpoint_url())
    }

    pub fn start_at(consumer: Consumer, endpoint_url: &str) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new("taskset");
        command
            .args(["-c", "1"])
            .arg(std::env::current_exe().unwrap())
            .stdout(output.reopen().unwrap())
            .envs([
                (VARIABLE, &*serde_json::to_string(&consumer).unwrap()),
                ("AWS_ENDPOINT_URL", endpoint_url),
                ("SSL_CERT_FILE", crate::tls::CERTIFICATE),
                ("AWS_REGION", "us-east-1"),
                // boto3 reads only this one.
                ("AWS_DEFAULT_REGION", "us-east-1"),
                ("AWS_ACCESS_KEY_ID", "test"),
                ("AWS_SECRET_ACCESS_KEY", "test"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
            ]);
        // It would replace the certificate above.
        command.env_remove("AWS_CA_BUNDLE");
        // The worker logs at its default level, and pays for its spans.
        command.env_remove("RUST_LOG").stderr(std::process::Stdio::null());
        Self { process: command.spawn().unwrap(), output }
    }

    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    pub fn cpu(&self) -> Duration {
        cpu_of(self.process.id())
    }

    /// Blocking threads end when they are idle. This counts them too, but only in steps of 10 ms.
    pub fn cpu_with_ended_threads(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        Duration::from_millis(user_and_system.map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum())
    }

    pub fn peak_mib(&self) -> f64 {
        self.memory_mib("VmHWM:")
    }

    pub fn resident_mib(&self) -> f64 {
        self.memory_mib("VmRSS:")
    }

    /// How many descriptors (`fd`) or threads (`task`) it has.
    pub fn count(&self, folder: &str) -> f64 {
        std::fs::read_dir(format!("/proc/{}/{folder}", self.process.id())).unwrap().count() as f64
    }

    fn memory_mib(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("the consumer is running");
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    }

    pub fn printed_numbers(&self) -> Vec<f64> {
        let text = std::fs::read_to_string(self.output.path()).unwrap();
        text.lines().map(|line| line.parse().unwrap()).collect()
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// User and system time, over all threads.
pub fn cpu_of(process: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let times =
        threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    Duration::from_nanos(times.filter_map(|fields| fields.split(' ').next()?.parse::<u64>().ok()).sum())
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

pub fn heading(title: &str) {
    heading_beside(title, "hand-written");
}

pub fn heading_beside(title: &str, baseline: &str) {
    println!("\n{title}\n{:<36}{:>12}{baseline:>14}{:>8}", "", "pollwright", "ratio");
}

pub fn row(label: &str, [ours, theirs]: [f64; 2]) {
    println!("{label:<36}{ours:>12.3}{theirs:>14.3}{:>8.2}", ours / theirs);
}

/// Each round's ratio is taken by itself, which cancels drift, and the quartiles show the noise.
pub fn spread([ours, theirs]: [Vec<f64>; 2]) {
    let ratios: Vec<f64> = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
    let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(ratios.clone(), share));
    println!("{:<36}{:>26}{median:>8.2}", "  round by round", format!("quartiles {low:.2} to {high:.2}"));
}
