//! Keeps a member's memory in a file of JSON lines. A thread does the writing, so no caller ever
//! waits for that disk. A crash can lose the last moment, which a recovery's skip allows for.

use super::folder;
use crate::logic::fleet::memory::{Memory, Note};
use crate::logic::fleet::protocol::to_json;
use crate::pg::process;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

const FILE: &str = "memory.jsonl";

struct Job {
    notes: Vec<Note>,
    /// The notes are the whole memory, and replace the file.
    is_whole: bool,
}

pub struct MemoryFile {
    jobs: Sender<Job>,
    results: Receiver<io::Result<()>>,
    thread: JoinHandle<()>,
    is_writing: bool,
    /// None until the file is written whole, which also cuts off a line that a crash tore.
    lines: Option<usize>,
}

pub fn load() -> io::Result<Vec<Note>> {
    let file = folder::read(FILE)?.unwrap_or_default();
    Ok(file.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
}

impl MemoryFile {
    pub fn start() -> io::Result<MemoryFile> {
        let ((jobs, queue), (done, results), path) = (channel::<Job>(), channel(), folder::path(FILE));
        let thread = process::spawn_thread(move || queue.iter().for_each(|job| drop(done.send(write(&path, &job)))))?;
        Ok(MemoryFile { jobs, results, thread, is_writing: false, lines: None })
    }

    pub fn is_saved(&self) -> bool {
        !self.is_writing && self.lines.is_some()
    }

    /// Starts writing what is new, if the last write has ended. Returns that one's error.
    pub fn save(&mut self, memory: &mut Memory) -> io::Result<()> {
        if self.is_writing {
            let Ok(result) = self.results.try_recv() else { return Ok(()) };
            self.is_writing = false;
            result.inspect_err(|_| self.lines = None)?;
        }
        self.send(memory);
        Ok(())
    }

    /// Returns once everything is written.
    pub fn finish(mut self, memory: Option<&mut Memory>) {
        memory.into_iter().for_each(|memory| self.send(memory));
        drop(self.jobs);
        drop(self.thread.join());
    }

    fn send(&mut self, memory: &mut Memory) {
        let mut notes = memory.take_unsaved();
        let is_whole = self.lines.is_none_or(|lines| lines > 2 * memory.count() + 10_000);
        if is_whole {
            (notes, self.lines) = (memory.all_notes(), Some(0));
        }
        if !notes.is_empty() {
            self.lines = self.lines.map(|lines| lines + notes.len());
            self.is_writing = self.jobs.send(Job { notes, is_whole }).is_ok();
        }
    }
}

fn write(path: &Path, job: &Job) -> io::Result<()> {
    let lines: String = job.notes.iter().map(|note| to_json(note) + "\n").collect();
    if job.is_whole {
        return folder::replace(path, lines.as_bytes());
    }
    let mut file = File::options().append(true).open(path)?;
    file.write_all(lines.as_bytes())?;
    file.sync_data()
}
