//! Whole products, with their own migrations.

use crate::servers::installed;
use crate::trial::{APP, Trial, app_file, compare_program};
use idgen_tests::sandbox::{self, PASSWORD, run};
use std::fs;
use std::process::Command;

/// Drops Gitea's lines of information, and the time from its warnings and errors.
fn without_log(output: &str) -> String {
    let kept = output.lines().filter(|line| !line.contains(" [I] "));
    kept.map(|line| line.split_once("() [").map_or(line, |(_, message)| message)).collect::<Vec<_>>().join("\n")
}

#[test]
fn gitea() {
    // It refuses to run as root, and the servers' account may not reach target/.
    let folder = sandbox::folder();
    let program = folder.path().join("gitea");
    run(Command::new("cp").arg(installed("gitea").join("conda/bin/gitea")).arg(&program));
    let step = |trial: &mut Trial, name: &str, arguments: &str| {
        let mut gitea = sandbox::command(&program);
        gitea.env("HOME", trial.folder()).env("GITEA_WORK_DIR", trial.folder());
        gitea.arg("--config").arg(trial.folder().join("app.ini")).args(arguments.split(' '));
        trial.step_with(name, &mut gitea, without_log);
    };
    let add_user = |trial: &mut Trial, user: &str| {
        let options = format!("--username {user} --email {user}@example.com --password {}", *PASSWORD);
        step(trial, &format!("add {user}"), &format!("admin user create {options}"));
    };
    compare_program("gitea", |trial| {
        let settings = fs::read_to_string(app_file("gitea.ini")).unwrap();
        let (port, password) = (trial.server.port, &*PASSWORD);
        let database = format!("HOST = 127.0.0.1:{port}\nNAME = {APP}\nUSER = {APP}\nPASSWD = {password}\n");
        sandbox::write(&trial.folder().join("app.ini"), &(settings + &database));
        step(trial, "migrate", "migrate");
        add_user(trial, "ann");
        trial.has_migrated();
        add_user(trial, "bob");
        trial.server.restart();
        step(trial, "migrate again", "migrate");
        add_user(trial, "cy");
        // The tables that are made anew must not give out this user's key again.
        step(trial, "delete cy", "admin user delete --username cy");
        step(trial, "recreate tables", "doctor recreate-table");
        add_user(trial, "dee");
        step(trial, "list users", "admin user list");
    });
}

#[test]
#[ignore = "slow: Rails runs some 300 migrations three times"]
fn redmine() {
    let home = installed("redmine");
    let step = |trial: &mut Trial, name: &str, arguments: &[&str]| {
        let mut ruby = trial.command(home.join("run"));
        ruby.env("SECRET_KEY_BASE", &*PASSWORD).env("REDMINE_LANG", "en").env("VERBOSE", "false");
        trial.step(name, ruby.env("DISABLE_DATABASE_ENVIRONMENT_CHECK", "1").args(arguments));
    };
    let add_issues = |trial: &mut Trial, project: &str| {
        let script = format!(
            "project = Project.create!(name: '{project}', identifier: '{project}')
             fields = {{project: project, tracker: Tracker.first, author: User.first, subject: 'a', notify: false}}
             p project.id, 3.times.map {{ Issue.create!(fields).id }}"
        );
        step(trial, &format!("add {project}"), &["bin/rails", "runner", &script]);
    };
    compare_program("redmine", |trial| {
        run(Command::new("cp").arg("-R").arg(home.join("usr/share/redmine/.")).arg(trial.folder()));
        let settings = trial.folder().join("instances/default/config");
        fs::create_dir_all(&settings).unwrap();
        fs::write(settings.join("database.yml"), format!("production: {{adapter: postgresql, database: {APP}}}"))
            .unwrap();
        step(trial, "migrate", &["bin/rake", "db:migrate"]);
        step(trial, "load default data", &["bin/rake", "redmine:load_default_data"]);
        add_issues(trial, "first");
        trial.has_migrated();
        add_issues(trial, "second");
        trial.server.restart();
        add_issues(trial, "third");
        step(trial, "migrate again and dump", &["bin/rake", "db:migrate", "db:schema:dump", "SCHEMA=schema.rb"]);
        trial.note("schema.rb", fs::read_to_string(trial.folder().join("schema.rb")).unwrap_or_default());
        trial.note_database();
        step(trial, "load schema.rb", &["bin/rake", "db:schema:load", "SCHEMA=schema.rb"]);
        step(trial, "load default data again", &["bin/rake", "redmine:load_default_data"]);
    });
}

#[test]
#[ignore = "slow: it is large to install, and starts nine times"]
fn synapse() {
    let python = installed("synapse").join("bin/python");
    let step = |trial: &mut Trial, name: &str, user: &str| {
        let port = sandbox::Port::reserve();
        let mut command = trial.command(&python);
        trial.step(name, command.arg(app_file("with_synapse.py")).arg(port.number.to_string()).arg(user));
    };
    compare_program("synapse", |trial| {
        step(trial, "first start", "ann");
        trial.has_migrated();
        step(trial, "second start", "bob");
        trial.server.restart();
        step(trial, "start after a restart", "cy");
    });
}
