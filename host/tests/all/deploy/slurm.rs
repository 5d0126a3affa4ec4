//! The sbatch scripts, on a Slurm of two nodes.

use super::{DEPLOY, command};
use crate::harness::*;

/// Starts munge, a controller and two nodes.
fn start_slurm(bed: &Bed, start: &impl Fn(&str) -> Process) -> [Process; 4] {
    let home = bed.path("slurm").display().to_string();
    ["state", "n1", "n2"]
        .iter()
        .for_each(|name| std::fs::create_dir_all(format!("{home}/{name}")).unwrap());
    let settings = format!(
        "ClusterName=grid\nSlurmUser=root\nSlurmctldHost=localhost(127.0.0.1)\n\
         CommunicationParameters=NoInAddrAny,NoCtldInAddrAny\nAuthInfo=socket={home}/munge\n\
         StateSaveLocation={home}/state\nSlurmdSpoolDir={home}/%n\n\
         SlurmctldPidFile={home}/controller.pid\nSlurmdPidFile={home}/%n.pid\n\
         ProctrackType=proctrack/linuxproc\nMpiDefault=none\nSelectType=select/cons_tres\n\
         SlurmdParameters=config_overrides\nSchedulerParameters=batch_sched_delay=0\n\
         NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=2\n\
         PartitionName=all Nodes=ALL Default=YES State=UP\n"
    );
    bed.write("slurm/slurm.conf", settings);
    start(&format!("mungekey --create --keyfile={home}/key")).wait().succeeds();
    let munge = start(&format!(
        "munged --foreground --force --key-file={home}/key --socket={home}/munge --pid-file={home}/pid --seed-file={home}/seed"
    ));
    wait_until("munge", || bed.path("slurm/munge").exists());
    let daemons =
        [munge, start("slurmctld -D"), start("slurmd -D -N n1"), start("slurmd -D -N n2")];
    wait_until("two idle nodes", || {
        start("sinfo --noheader --format=%D,%T").wait().stdout == "2,idle\n"
    });
    daemons
}

#[test]
fn slurm_runs_a_job_over_two_nodes_and_adds_them_to_a_grid() {
    // Slurm sets the groups of each job's processes, which a user namespace forbids.
    isolated(&[], true, || {
        let (bed, text) = (Bed::new(), prose(5, 150_000));
        bed.write("my words", &text);
        let slurm = |line: &str| {
            let mut command = command(&bed, line);
            command.env("SLURM_CONF", bed.path("slurm/slurm.conf"));
            command
        };
        let start = |line: &str| Process::start(&mut slurm(line));
        let _daemons = start_slurm(&bed, &start);
        let log = || std::fs::read_to_string(bed.path("log")).unwrap();
        let sbatch = "sbatch --nodes 2 --exclusive --output log --parsable";

        let run =
            format!("{sbatch} --wait {DEPLOY}/slurm/run.sbatch @wordcount --output out --input");
        let ended = Process::start(slurm(&run).arg("my words")).wait();
        assert_eq!(ended.code, Some(0), "{}", log());
        assert_eq!(bed.sorted_output("out"), word_counts(&text));
        for node in ["n1 ", "n2 "] {
            let row = log().lines().find(|line| line.starts_with(node)).map(String::from).unwrap();
            assert!(!row.ends_with(" 0"), "{}", log());
        }
        assert_eq!(start(&format!("{run} nowhere --overwrite")).wait().code, Some(1));
        assert!(log().contains("nowhere does not exist"), "{}", log());
        assert!(bed.files("").keys().all(|name| !name.starts_with(".wasmgrid")));

        let cluster = Cluster::start(&bed, 0);
        let mut add = slurm(&format!("{sbatch} {DEPLOY}/slurm/workers.sbatch"));
        let id =
            Process::start(add.env("WASMGRID_COORDINATOR", &cluster.url)).wait().succeeds().stdout;
        cluster.wait_for_workers(2);
        assert!(cluster.workers().iter().all(|worker| worker["machine"]["slots"] == 2));
        assert!(
            cluster.wasmgrid("submit @many_tasks -- 100").succeeds().stdout.ends_with("4950\n")
        );
        start(&format!("scancel --signal TERM {id}")).wait().succeeds();
        cluster.wait_for_workers(0);
        wait_until("the workers to exit well", || {
            start(&format!("scontrol show job {id}")).wait().stdout.contains("JobState=COMPLETED")
        });
    });
}
