use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    count_words(job)
}

fn count_words(job: &Job) -> Result<()> {
    job.read_text(job.input(0)?)?
        .flat_map(|line| line.into_words())
        .map(|word| (word, 1u64))
        .reduce_by_key(|a, b| a + b)
        .map(|(word, count)| format!("{word}\t{count}"))
        .save_text(job.output(0)?)
}

#[cfg(test)]
mod tests {
    use wasmgrid_sdk::testing::TestJob;

    #[test]
    fn counts_each_word() {
        let job = TestJob::new().input("to be or\nnot to be\n").outputs(1);
        let outputs = job.run(super::count_words).unwrap();
        let mut lines: Vec<&str> = outputs[0].lines().collect();
        lines.sort();
        assert_eq!(lines, ["be\t2", "not\t1", "or\t1", "to\t2"]);
    }
}
