BEGIN TRANSACTION;
CREATE TABLE alerts (
	channel VARCHAR(255) NOT NULL, 
	kind VARCHAR(16) NOT NULL, 
	subject VARCHAR(255) NOT NULL, 
	app VARCHAR(255) NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	detail TEXT NOT NULL, 
	path TEXT NOT NULL, 
	since BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	count BIGINT NOT NULL, 
	over BOOLEAN NOT NULL, 
	recoveries BIGINT NOT NULL, 
	told_over BOOLEAN NOT NULL, 
	quiet_until BIGINT NOT NULL, 
	due_at BIGINT, 
	CONSTRAINT pk_alerts PRIMARY KEY (channel, kind, subject)
);
CREATE TABLE api_tokens (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	digest VARCHAR(64) NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	hint VARCHAR(8) NOT NULL, 
	user_id BIGINT, 
	is_admin BOOLEAN NOT NULL, 
	grants TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	expires_at BIGINT, 
	used_at BIGINT, 
	CONSTRAINT uq_api_tokens_digest UNIQUE (digest)
);
CREATE TABLE apps (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name VARCHAR(255) NOT NULL, 
	title VARCHAR(255), 
	access_token VARCHAR(255), 
	created_at BIGINT NOT NULL, 
	CONSTRAINT uq_apps_name UNIQUE (name)
);
INSERT INTO "apps" VALUES(1,'billing',NULL,NULL,1898830800500);
CREATE TABLE audit (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at BIGINT NOT NULL, 
	actor VARCHAR(255) NOT NULL, 
	action VARCHAR(32) NOT NULL, 
	subject VARCHAR(255) NOT NULL, 
	app VARCHAR(255), 
	job_id BIGINT, 
	detail TEXT NOT NULL
);
INSERT INTO "audit" VALUES(1,1798905500094,'system','user.create','admin',NULL,NULL,'{"is_admin":true,"grants":{}}');
INSERT INTO "audit" VALUES(2,1898830800500,'provisioning token','user.create','operator',NULL,NULL,'{"is_admin":false,"grants":{"billing":"operator"}}');
INSERT INTO "audit" VALUES(3,1898830800500,'provisioning token','channel.create','on-call',NULL,NULL,'{"url":"json://****"}');
INSERT INTO "audit" VALUES(4,1898830800500,'provisioning token','job.create','nightly','billing',1,'{}');
INSERT INTO "audit" VALUES(5,1898830800500,'provisioning token','job.create','retried','billing',2,'{}');
INSERT INTO "audit" VALUES(6,1898830800500,'provisioning token','job.create','child','billing',3,'{}');
INSERT INTO "audit" VALUES(7,1898830800500,'provisioning token','job.create','script','billing',4,'{}');
INSERT INTO "audit" VALUES(8,1898830800500,'provisioning token','job.script','script','billing',4,'{}');
INSERT INTO "audit" VALUES(9,1898830800500,'system','job.trigger','nightly','billing',1,'{"run":1,"runs":1}');
INSERT INTO "audit" VALUES(10,1898830800500,'system','job.trigger','retried','billing',2,'{"run":2,"runs":1}');
CREATE TABLE channels (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name VARCHAR(255) NOT NULL, 
	url TEXT NOT NULL, 
	held_until BIGINT NOT NULL, 
	rested_at BIGINT NOT NULL, 
	failures INTEGER NOT NULL, 
	error TEXT, 
	sent_at BIGINT, 
	CONSTRAINT uq_channels_name UNIQUE (name)
);
INSERT INTO "channels" VALUES(1,'on-call','json://127.0.0.1:9/',0,0,0,NULL,NULL);
CREATE TABLE departures (
	app VARCHAR(255) NOT NULL, 
	address VARCHAR(255) NOT NULL, 
	boot VARCHAR(64) NOT NULL, 
	reason VARCHAR(16) NOT NULL, 
	last_seen BIGINT NOT NULL, 
	runs TEXT, 
	CONSTRAINT pk_departures PRIMARY KEY (app, address, boot)
);
CREATE TABLE drains (
	app VARCHAR(255) NOT NULL, 
	address VARCHAR(255) NOT NULL, 
	CONSTRAINT pk_drains PRIMARY KEY (app, address)
);
CREATE TABLE imported_jobs (
	job_id BIGINT NOT NULL, 
	origin VARCHAR(255) NOT NULL, 
	digest VARCHAR(32) NOT NULL, 
	to_resume BOOLEAN NOT NULL, 
	CONSTRAINT pk_imported_jobs PRIMARY KEY (job_id)
);
CREATE TABLE incidents (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	job_id BIGINT NOT NULL, 
	run_id BIGINT NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	at BIGINT NOT NULL
);
CREATE TABLE job_parents (
	parent_id BIGINT NOT NULL, 
	job_id BIGINT NOT NULL, 
	CONSTRAINT pk_job_parents PRIMARY KEY (parent_id, job_id)
);
INSERT INTO "job_parents" VALUES(1,3);
CREATE TABLE job_registry (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	registry_group VARCHAR(50) NOT NULL, 
	registry_key VARCHAR(255) NOT NULL, 
	registry_value VARCHAR(255) NOT NULL, 
	update_time BIGINT NOT NULL, 
	joined_at BIGINT NOT NULL, 
	details TEXT NOT NULL, 
	fingerprint VARCHAR(32) NOT NULL, 
	runs TEXT, 
	CONSTRAINT uq_job_registry_fingerprint UNIQUE (fingerprint), 
	CONSTRAINT uq_job_registry UNIQUE (registry_key, registry_value, registry_group)
);
INSERT INTO "job_registry" VALUES(1,'EXECUTOR','billing','http://127.0.0.1:9001/',1898830800500,1898830800500,'{"metadata":{"zone":"a"}}','f92909a385ab5b1616e575ab3f6ea968',NULL);
CREATE TABLE job_waits (
	job_id BIGINT NOT NULL, 
	root_key VARCHAR(40) NOT NULL, 
	scheduled_at BIGINT NOT NULL, 
	since BIGINT NOT NULL, 
	parents TEXT NOT NULL, 
	CONSTRAINT pk_job_waits PRIMARY KEY (job_id, root_key)
);
CREATE TABLE jobroll_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT jobroll_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "jobroll_version" VALUES('0001');
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	spec TEXT NOT NULL, 
	app VARCHAR(255) NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	handler VARCHAR(255) NOT NULL, 
	enabled BOOLEAN NOT NULL, 
	retention_days INTEGER, 
	expect_success_within INTEGER, 
	script_id BIGINT, 
	code_fields TEXT, 
	code_started_at BIGINT, 
	version INTEGER NOT NULL, 
	created_at BIGINT NOT NULL, 
	updated_at BIGINT NOT NULL, 
	moved BOOLEAN, 
	deleted BIGINT NOT NULL, 
	next_at BIGINT, 
	last_due BIGINT NOT NULL, 
	wake_at BIGINT, 
	starved_at BIGINT, 
	queued INTEGER NOT NULL, 
	retrying INTEGER NOT NULL, 
	turn BIGINT NOT NULL, 
	failing_run BIGINT, 
	failing_shard INTEGER NOT NULL, 
	CONSTRAINT uq_jobs_app_name_deleted UNIQUE (app, name, deleted)
);
INSERT INTO "jobs" VALUES(1,'{"app":"billing","name":"nightly","handler":"work","description":"","enabled":true,"cron":"0 2 * * *","every":null,"at":null,"timezone":"Asia/Shanghai","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":["on-call"],"expect_success_within":null,"retention_days":null}','billing','nightly','work',1,NULL,NULL,NULL,NULL,NULL,1,1898830800500,1898830800500,NULL,0,1898877600000,0,1898877600000,NULL,0,0,1,NULL,0);
INSERT INTO "jobs" VALUES(2,'{"app":"billing","name":"retried","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"账单","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":1,"retry_delay":3600.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','retried','work',1,NULL,NULL,NULL,NULL,NULL,1,1898830800500,1898830800500,NULL,0,NULL,0,1898834400500,NULL,1,1,1,NULL,0);
INSERT INTO "jobs" VALUES(3,'{"app":"billing","name":"child","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":2,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[1],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','child','work',1,NULL,NULL,NULL,NULL,NULL,1,1898830800500,1898830800500,NULL,0,NULL,0,NULL,NULL,0,0,0,NULL,0);
INSERT INTO "jobs" VALUES(4,'{"app":"billing","name":"script","handler":"work","description":"","enabled":false,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','script','work',0,NULL,NULL,1,NULL,NULL,2,1898830800500,1898830800500,NULL,0,NULL,0,NULL,NULL,0,0,0,NULL,0);
CREATE TABLE locks (
	name VARCHAR(64) NOT NULL, 
	CONSTRAINT pk_locks PRIMARY KEY (name)
);
INSERT INTO "locks" VALUES('users');
INSERT INTO "locks" VALUES('alerts');
INSERT INTO "locks" VALUES('jobs');
CREATE TABLE log_copies (
	run_id BIGINT NOT NULL, 
	due_at BIGINT NOT NULL, 
	CONSTRAINT pk_log_copies PRIMARY KEY (run_id)
);
INSERT INTO "log_copies" VALUES(2,1898830800500);
CREATE TABLE manual_addresses (
	app VARCHAR(255) NOT NULL, 
	address VARCHAR(255) NOT NULL, 
	added_at BIGINT NOT NULL, 
	CONSTRAINT pk_manual_addresses PRIMARY KEY (app, address)
);
CREATE TABLE metric_marks (
	hour BIGINT NOT NULL, 
	app VARCHAR(255) NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	count BIGINT NOT NULL, 
	CONSTRAINT pk_metric_marks PRIMARY KEY (hour, app, state)
);
CREATE TABLE metric_totals (
	metric VARCHAR(16) NOT NULL, 
	app VARCHAR(255) NOT NULL, 
	label VARCHAR(16) NOT NULL, 
	total BIGINT NOT NULL, 
	CONSTRAINT pk_metric_totals PRIMARY KEY (metric, app, label)
);
CREATE TABLE nodes (
	node_id VARCHAR(32) NOT NULL, 
	host VARCHAR(255) NOT NULL, 
	listen VARCHAR(255) NOT NULL, 
	version VARCHAR(255) NOT NULL, 
	started_at BIGINT NOT NULL, 
	seen_at BIGINT NOT NULL, 
	problem TEXT, 
	CONSTRAINT pk_nodes PRIMARY KEY (node_id)
);
CREATE TABLE registry_events (
	revision BIGINT NOT NULL, 
	stamp BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	app VARCHAR(255) NOT NULL, 
	address VARCHAR(255) NOT NULL, 
	reason VARCHAR(16) NOT NULL, 
	action VARCHAR(8), 
	member TEXT, 
	CONSTRAINT pk_registry_events PRIMARY KEY (revision)
);
INSERT INTO "registry_events" VALUES(1,4604744164742111957,1898830800500,'billing','http://127.0.0.1:9001/','joined','add','{"app":"billing","address":"http://127.0.0.1:9001/","joined_at":1898830800500,"details":{"metadata":{"zone":"a"}}}');
CREATE TABLE registry_state (
	single INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	stamp BIGINT NOT NULL, 
	awake_at BIGINT NOT NULL, 
	grace_until BIGINT NOT NULL, 
	CONSTRAINT pk_registry_state PRIMARY KEY (single)
);
INSERT INTO "registry_state" VALUES(0,1,4604744164742111957,0,0);
CREATE TABLE run_counts (
	hour BIGINT NOT NULL, 
	app VARCHAR(255) NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	count BIGINT NOT NULL, 
	CONSTRAINT pk_run_counts PRIMARY KEY (hour, app, state)
);
INSERT INTO "run_counts" VALUES(1898830800000,'billing','failed',1);
INSERT INTO "run_counts" VALUES(1898830800000,'billing','succeeded',1);
CREATE TABLE run_logs (
	run_id BIGINT NOT NULL, 
	position INTEGER NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_run_logs PRIMARY KEY (run_id, position)
);
INSERT INTO "run_logs" VALUES(1,0,'A line.
');
CREATE TABLE run_progress (
	run_id BIGINT NOT NULL, 
	done BIGINT NOT NULL, 
	total BIGINT NOT NULL, 
	CONSTRAINT pk_run_progress PRIMARY KEY (run_id)
);
CREATE TABLE runs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	job_id BIGINT NOT NULL, 
	app VARCHAR(255) NOT NULL, 
	fire_key VARCHAR(40) NOT NULL, 
	triggered_by VARCHAR(16) NOT NULL, 
	scheduled_at BIGINT NOT NULL, 
	created_at BIGINT NOT NULL, 
	due_at BIGINT NOT NULL, 
	params TEXT NOT NULL, 
	shard INTEGER NOT NULL, 
	shard_total INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	count BIGINT NOT NULL, 
	target VARCHAR(255), 
	state VARCHAR(16) NOT NULL, 
	message TEXT NOT NULL, 
	address VARCHAR(255), 
	boot VARCHAR(64), 
	claim BIGINT NOT NULL, 
	started_at BIGINT, 
	finished_at BIGINT, 
	deadline BIGINT, 
	unconfirmed BOOLEAN NOT NULL, 
	stopping VARCHAR(16), 
	doubt VARCHAR(16), 
	doubted_at BIGINT, 
	CONSTRAINT uq_runs_fire UNIQUE (fire_key, job_id, shard, attempt)
);
INSERT INTO "runs" VALUES(1,1,'billing','1898830800500-69b3bcf2fa4e5583','trigger',1898830800500,1898830800500,1898830800500,'',0,1,1,1,NULL,'succeeded','Done.','http://127.0.0.1:9001/',NULL,1898830800500,1898830800500,1898830800500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,2,'billing','1898830800500-1f29bdb8cc3383a2','trigger',1898830800500,1898830800500,1898830800500,'账单',0,1,1,1,NULL,'failed','','http://127.0.0.1:9001/',NULL,1898830800500,1898830800500,1898830800500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(3,2,'billing','1898830800500-1f29bdb8cc3383a2','retry',1898830800500,1898830800500,1898834400500,'账单',0,1,2,1,NULL,'queued','Waiting to retry run 2.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(4,3,'billing','>1898830800500-69b3bcf2fa4e5583','parents',1898830800500,1898830800500,1898830800500,'',0,2,1,1,NULL,'running','','http://127.0.0.1:9001/',NULL,1898830800500,1898830800500,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(5,3,'billing','>1898830800500-69b3bcf2fa4e5583','parents',1898830800500,1898830800500,1898830800500,'',1,2,1,1,NULL,'running','','http://127.0.0.1:9001/',NULL,1898830800500,1898830800500,NULL,NULL,0,NULL,NULL,NULL);
CREATE TABLE scripts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	job_id BIGINT NOT NULL, 
	language VARCHAR(32) NOT NULL, 
	source TEXT NOT NULL, 
	remark VARCHAR(255) NOT NULL, 
	author VARCHAR(255) NOT NULL, 
	created_at BIGINT NOT NULL
);
INSERT INTO "scripts" VALUES(1,4,'GLUE_SHELL','echo 1
','Applied from a file','provisioning token',1898830800500);
CREATE TABLE secrets (
	name VARCHAR(64) NOT NULL, 
	value VARCHAR(255) NOT NULL, 
	CONSTRAINT pk_secrets PRIMARY KEY (name)
);
INSERT INTO "secrets" VALUES('access_token','executor-token');
INSERT INTO "secrets" VALUES('first_admin','6a826d1213c0ad4be986d11550089a88266562d6328ad455');
CREATE TABLE sessions (
	digest VARCHAR(64) NOT NULL, 
	user_id BIGINT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	CONSTRAINT pk_sessions PRIMARY KEY (digest)
);
CREATE TABLE sign_in_failures (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at BIGINT NOT NULL, 
	name_key VARCHAR(64) NOT NULL, 
	origin VARCHAR(255) NOT NULL
);
CREATE TABLE trigger_keys (
	job_id BIGINT NOT NULL, 
	digest VARCHAR(64) NOT NULL, 
	runs TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	CONSTRAINT pk_trigger_keys PRIMARY KEY (job_id, digest)
);
CREATE TABLE users (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name VARCHAR(255) NOT NULL, 
	name_key VARCHAR(64) NOT NULL, 
	password_hash VARCHAR(255), 
	oidc_key VARCHAR(64), 
	follows_rules BOOLEAN NOT NULL, 
	is_admin BOOLEAN NOT NULL, 
	grants TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	signed_in_at BIGINT, 
	signed_in_from VARCHAR(255), 
	CONSTRAINT uq_users_name_key UNIQUE (name_key), 
	CONSTRAINT uq_users_oidc_key UNIQUE (oidc_key)
);
INSERT INTO "users" VALUES(1,'admin','8c6976e5b5410415bde908bd4dee15dfb167a9c873fc4bb8a81f6f2ab448a918','scrypt:32768:8:1$8rK8s8Kj1LUgMKZw$64e1f85fa3d287787a5634cab6d04e53bfa7e5d7f3e774dc6633598b00ea7009ffa153cfff74f5b710555542402a15beebd32bcaf1a0c52bd673ef73c37d84f2',NULL,0,1,'{}',1798905500094,NULL,NULL);
INSERT INTO "users" VALUES(2,'operator','06e55b633481f7bb072957eabcf110c972e86691c3cfedabe088024bffe42f23','scrypt:32768:8:1$RbCk5byCKyYlpmGy$85fd5935bd4e0fd0ab8e701fe0676f26ae85e823de9fdb6e36f0d0baf58afc1aabe65568c4b889f9b83e3f123edd8aab8611ae0021b77870ea1fd3714b2b592b',NULL,0,0,'{"billing":"operator"}',1898830800500,NULL,NULL);
CREATE TABLE watches (
	kind VARCHAR(16) NOT NULL, 
	subject VARCHAR(255) NOT NULL, 
	since BIGINT NOT NULL, 
	alerted TEXT NOT NULL, 
	CONSTRAINT pk_watches PRIMARY KEY (kind, subject)
);
CREATE INDEX ix_alerts_due_at ON alerts (due_at);
CREATE INDEX ix_api_tokens_user_id ON api_tokens (user_id);
CREATE INDEX ix_audit_at ON audit (at);
CREATE INDEX ix_audit_job_id_id ON audit (job_id, id);
CREATE INDEX ix_job_parents_job_id ON job_parents (job_id);
CREATE INDEX ix_jobs_app_id ON jobs (app, id);
CREATE INDEX ix_jobs_expect_success_within ON jobs (expect_success_within);
CREATE INDEX ix_jobs_failing_run ON jobs (failing_run);
CREATE INDEX ix_jobs_starved_at ON jobs (starved_at);
CREATE INDEX ix_jobs_wake_at ON jobs (wake_at);
CREATE INDEX ix_log_copies_due_at ON log_copies (due_at);
CREATE INDEX ix_registry_events_app_revision ON registry_events (app, revision);
CREATE INDEX ix_registry_events_at ON registry_events (at);
CREATE INDEX ix_runs_app_state_id ON runs (app, state, id);
CREATE INDEX ix_runs_job_id_state_id ON runs (job_id, state, id);
CREATE INDEX ix_runs_state_id ON runs (state, id);
CREATE INDEX ix_scripts_job_id ON scripts (job_id);
CREATE INDEX ix_sessions_expires_at ON sessions (expires_at);
CREATE INDEX ix_sessions_user_id ON sessions (user_id);
CREATE INDEX ix_sign_in_failures_at ON sign_in_failures (at);
CREATE INDEX ix_sign_in_failures_name_key ON sign_in_failures (name_key);
CREATE INDEX ix_sign_in_failures_origin ON sign_in_failures (origin);
CREATE INDEX ix_trigger_keys_created_at ON trigger_keys (created_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('users',2);
INSERT INTO "sqlite_sequence" VALUES('audit',10);
INSERT INTO "sqlite_sequence" VALUES('apps',1);
INSERT INTO "sqlite_sequence" VALUES('job_registry',1);
INSERT INTO "sqlite_sequence" VALUES('channels',1);
INSERT INTO "sqlite_sequence" VALUES('jobs',4);
INSERT INTO "sqlite_sequence" VALUES('scripts',1);
INSERT INTO "sqlite_sequence" VALUES('runs',5);
COMMIT;
