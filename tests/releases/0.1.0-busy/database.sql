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
INSERT INTO "apps" VALUES(2,'idle',NULL,NULL,1898834400500);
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
INSERT INTO "audit" VALUES(1,1799073239546,'system','user.create','admin',NULL,NULL,'{"is_admin":true,"grants":{}}');
INSERT INTO "audit" VALUES(2,1898830800500,'system','job.create','a','billing',1,'{}');
INSERT INTO "audit" VALUES(3,1898830800500,'system','job.create','b','billing',2,'{}');
INSERT INTO "audit" VALUES(4,1898830800500,'system','job.create','joined','billing',3,'{}');
INSERT INTO "audit" VALUES(5,1898834400500,'system','job.create','root','billing',4,'{}');
INSERT INTO "audit" VALUES(6,1898834400500,'system','job.create','left','billing',5,'{}');
INSERT INTO "audit" VALUES(7,1898834400500,'system','job.create','right','billing',6,'{}');
INSERT INTO "audit" VALUES(8,1898834400500,'system','job.create','diamond','billing',7,'{}');
INSERT INTO "audit" VALUES(9,1898834400500,'system','job.trigger','root','billing',4,'{"run":5,"runs":1}');
INSERT INTO "audit" VALUES(10,1898834400500,'system','job.create','backfilled','billing',8,'{}');
INSERT INTO "audit" VALUES(11,1898834400500,'system','job.backfill','backfilled','billing',8,'{"run":8,"runs":20}');
INSERT INTO "audit" VALUES(12,1898834400500,'system','job.create','retried','billing',9,'{}');
INSERT INTO "audit" VALUES(13,1898834400500,'system','job.trigger','retried','billing',9,'{"run":28,"runs":1}');
INSERT INTO "audit" VALUES(14,1898834400500,'system','job.trigger','retried','billing',9,'{"run":30,"runs":1}');
INSERT INTO "audit" VALUES(15,1898834400500,'system','job.create','timed','billing',10,'{}');
INSERT INTO "audit" VALUES(16,1898834400500,'system','job.trigger','timed','billing',10,'{"run":31,"runs":1}');
INSERT INTO "audit" VALUES(17,1898834400500,'system','job.create','lost','billing',11,'{}');
INSERT INTO "audit" VALUES(18,1898834400500,'system','job.trigger','lost','billing',11,'{"run":32,"runs":1}');
INSERT INTO "audit" VALUES(19,1898834400500,'system','job.create','stopping','billing',12,'{}');
INSERT INTO "audit" VALUES(20,1898834400500,'system','job.trigger','stopping','billing',12,'{"run":33,"runs":1}');
INSERT INTO "audit" VALUES(21,1898834400500,'system','run.kill','stopping','billing',12,'{"run":33,"runs":1}');
INSERT INTO "audit" VALUES(22,1898834400500,'system','job.create','broadcast','idle',13,'{}');
INSERT INTO "audit" VALUES(23,1898834400500,'system','job.trigger','broadcast','idle',13,'{"run":34,"runs":1}');
INSERT INTO "audit" VALUES(24,1898834400500,'system','job.create','pinned','billing',14,'{}');
INSERT INTO "audit" VALUES(25,1898834400500,'system','job.trigger','pinned','billing',14,'{"run":35,"runs":1}');
INSERT INTO "audit" VALUES(26,1898834400500,'code','job.create','in-code','billing',15,'{}');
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
INSERT INTO "job_parents" VALUES(2,3);
INSERT INTO "job_parents" VALUES(4,5);
INSERT INTO "job_parents" VALUES(4,6);
INSERT INTO "job_parents" VALUES(5,7);
INSERT INTO "job_parents" VALUES(6,7);
INSERT INTO "job_parents" VALUES(1,15);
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
INSERT INTO "job_registry" VALUES(1,'EXECUTOR','billing','http://127.0.0.1:9001/',1898830800500,1898830800500,'{"boot":"a","handlers":["work"]}','60ae10bb6ec08d981cd7de8dbeb7fbf5','[]');
INSERT INTO "job_registry" VALUES(2,'EXECUTOR','billing','http://127.0.0.1:9002/',1898830800500,1898830800500,'{}','d851d9a29aae190364a80546db4c12be',NULL);
CREATE TABLE job_waits (
	job_id BIGINT NOT NULL, 
	root_key VARCHAR(40) NOT NULL, 
	scheduled_at BIGINT NOT NULL, 
	since BIGINT NOT NULL, 
	parents TEXT NOT NULL, 
	CONSTRAINT pk_job_waits PRIMARY KEY (job_id, root_key)
);
INSERT INTO "job_waits" VALUES(3,'1898834400000',1898834400000,1898834400500,'[2]');
INSERT INTO "job_waits" VALUES(7,'1898834400500-d721783876a22432',1898834400500,1898834400500,'[6]');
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
INSERT INTO "jobs" VALUES(1,'{"app":"billing","name":"a","handler":"work","description":"","enabled":true,"cron":null,"every":3600,"at":null,"timezone":"Europe/Berlin","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','a','work',1,NULL,NULL,NULL,NULL,NULL,1,1898830800500,1898830800500,NULL,0,1898838000000,1898834400000,1898838000000,NULL,0,0,1,NULL,0);
INSERT INTO "jobs" VALUES(2,'{"app":"billing","name":"b","handler":"work","description":"","enabled":true,"cron":null,"every":3600,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":3,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','b','work',1,NULL,NULL,NULL,NULL,NULL,1,1898830800500,1898830800500,NULL,0,1898838000000,1898834400000,1898838000000,NULL,0,0,0,4,2);
INSERT INTO "jobs" VALUES(3,'{"app":"billing","name":"joined","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[1,2],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','joined','work',1,NULL,NULL,NULL,NULL,NULL,1,1898830800500,1898830800500,NULL,0,NULL,0,NULL,NULL,0,0,0,NULL,0);
INSERT INTO "jobs" VALUES(4,'{"app":"billing","name":"root","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','root','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,NULL,NULL,0,0,1,NULL,0);
INSERT INTO "jobs" VALUES(5,'{"app":"billing","name":"left","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[4],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','left','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,NULL,NULL,0,0,1,NULL,0);
INSERT INTO "jobs" VALUES(6,'{"app":"billing","name":"right","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[4],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','right','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,NULL,NULL,0,0,1,NULL,0);
INSERT INTO "jobs" VALUES(7,'{"app":"billing","name":"diamond","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[5,6],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','diamond','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,NULL,NULL,0,0,0,NULL,0);
INSERT INTO "jobs" VALUES(8,'{"app":"billing","name":"backfilled","handler":"work","description":"","enabled":true,"cron":"0 0 * * *","every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','backfilled','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,1898899200000,1898812800000,1898899200000,NULL,18,0,2,NULL,0);
INSERT INTO "jobs" VALUES(9,'{"app":"billing","name":"retried","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":1,"retry_delay":60.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','retried','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,1898834460500,NULL,2,1,1,NULL,0);
INSERT INTO "jobs" VALUES(10,'{"app":"billing","name":"timed","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"first","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":30,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','timed','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,NULL,NULL,0,0,0,NULL,0);
INSERT INTO "jobs" VALUES(11,'{"app":"billing","name":"lost","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','lost','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,NULL,NULL,0,0,1,32,0);
INSERT INTO "jobs" VALUES(12,'{"app":"billing","name":"stopping","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"first","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','stopping','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,NULL,NULL,0,0,0,NULL,0);
INSERT INTO "jobs" VALUES(13,'{"app":"idle","name":"broadcast","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"broadcast","shards":1,"overlap":"queue","misfire":"once","grace":9999,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','idle','broadcast','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,1898834405500,1898834400500,1,0,0,NULL,0);
INSERT INTO "jobs" VALUES(14,'{"app":"billing","name":"pinned","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','pinned','work',1,NULL,NULL,NULL,NULL,NULL,1,1898834400500,1898834400500,NULL,0,NULL,0,1898834400500,NULL,1,0,0,NULL,0);
INSERT INTO "jobs" VALUES(15,'{"app":"billing","name":"in-code","handler":"work","description":"","enabled":true,"cron":null,"every":null,"at":null,"timezone":"UTC","starts_at":null,"ends_at":null,"exclude_dates":[],"jitter":0,"params":"","route":"round","shards":1,"overlap":"queue","misfire":"once","grace":60,"timeout":0,"retries":0,"retry_delay":1.0,"retry_backoff":1.0,"after":[1],"after_any":[],"owner":"","notify":[],"expect_success_within":null,"retention_days":null}','billing','in-code','work',1,NULL,NULL,NULL,'["after","app","handler","name"]',1898834400500,1,1898834400500,1898834400500,NULL,0,NULL,0,NULL,NULL,0,0,0,NULL,0);
CREATE TABLE locks (
	name VARCHAR(64) NOT NULL, 
	CONSTRAINT pk_locks PRIMARY KEY (name)
);
INSERT INTO "locks" VALUES('users');
INSERT INTO "locks" VALUES('jobs');
CREATE TABLE log_copies (
	run_id BIGINT NOT NULL, 
	due_at BIGINT NOT NULL, 
	CONSTRAINT pk_log_copies PRIMARY KEY (run_id)
);
INSERT INTO "log_copies" VALUES(4,1898834400500);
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
INSERT INTO "registry_events" VALUES(1,5246701145600751993,1898830800500,'billing','http://127.0.0.1:9001/','joined','add','{"app":"billing","address":"http://127.0.0.1:9001/","joined_at":1898830800500,"details":{"boot":"a","handlers":["work"]}}');
INSERT INTO "registry_events" VALUES(2,4762266757412545431,1898830800500,'billing','http://127.0.0.1:9002/','joined','add','{"app":"billing","address":"http://127.0.0.1:9002/","joined_at":1898830800500,"details":{}}');
CREATE TABLE registry_state (
	single INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	stamp BIGINT NOT NULL, 
	awake_at BIGINT NOT NULL, 
	grace_until BIGINT NOT NULL, 
	CONSTRAINT pk_registry_state PRIMARY KEY (single)
);
INSERT INTO "registry_state" VALUES(0,2,4762266757412545431,0,0);
CREATE TABLE run_counts (
	hour BIGINT NOT NULL, 
	app VARCHAR(255) NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	count BIGINT NOT NULL, 
	CONSTRAINT pk_run_counts PRIMARY KEY (hour, app, state)
);
INSERT INTO "run_counts" VALUES(1898834400000,'billing','succeeded',6);
INSERT INTO "run_counts" VALUES(1898834400000,'billing','failed',2);
INSERT INTO "run_counts" VALUES(1898834400000,'billing','lost',1);
CREATE TABLE run_logs (
	run_id BIGINT NOT NULL, 
	position INTEGER NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_run_logs PRIMARY KEY (run_id, position)
);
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
INSERT INTO "runs" VALUES(1,1,'billing','1898834400000','schedule',1898834400000,1898834400500,1898834400000,'',0,1,1,1,NULL,'succeeded','','http://127.0.0.1:9001/','a',1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,2,'billing','1898834400000','schedule',1898834400000,1898834400500,1898834400000,'',0,3,1,1,NULL,'succeeded','','http://127.0.0.1:9002/',NULL,1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(3,2,'billing','1898834400000','schedule',1898834400000,1898834400500,1898834400000,'',1,3,1,1,NULL,'succeeded','','http://127.0.0.1:9001/','a',1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(4,2,'billing','1898834400000','schedule',1898834400000,1898834400500,1898834400000,'',2,3,1,1,NULL,'failed','','http://127.0.0.1:9002/',NULL,1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(5,4,'billing','1898834400500-d721783876a22432','trigger',1898834400500,1898834400500,1898834400500,'账单',0,1,1,1,NULL,'succeeded','','http://127.0.0.1:9002/',NULL,1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(6,5,'billing','>1898834400500-d721783876a22432','parents',1898834400500,1898834400500,1898834400500,'',0,1,1,1,NULL,'succeeded','','http://127.0.0.1:9001/','a',1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(7,6,'billing','>1898834400500-d721783876a22432','parents',1898834400500,1898834400500,1898834400500,'',0,1,1,1,NULL,'running','','http://127.0.0.1:9002/',NULL,1898834400500,1898834400500,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(8,8,'billing','1897171200000','backfill',1897171200000,1898834400500,1898834400500,'',0,1,1,1,NULL,'succeeded','','http://127.0.0.1:9002/',NULL,1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(9,8,'billing','1897257600000','backfill',1897257600000,1898834400500,1898834400500,'',0,1,1,1,NULL,'running','','http://127.0.0.1:9001/','a',1898834400500,1898834400500,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(10,8,'billing','1897344000000','backfill',1897344000000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(11,8,'billing','1897430400000','backfill',1897430400000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(12,8,'billing','1897516800000','backfill',1897516800000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(13,8,'billing','1897603200000','backfill',1897603200000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(14,8,'billing','1897689600000','backfill',1897689600000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(15,8,'billing','1897776000000','backfill',1897776000000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(16,8,'billing','1897862400000','backfill',1897862400000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(17,8,'billing','1897948800000','backfill',1897948800000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(18,8,'billing','1898035200000','backfill',1898035200000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(19,8,'billing','1898121600000','backfill',1898121600000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(20,8,'billing','1898208000000','backfill',1898208000000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(21,8,'billing','1898294400000','backfill',1898294400000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(22,8,'billing','1898380800000','backfill',1898380800000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(23,8,'billing','1898467200000','backfill',1898467200000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(24,8,'billing','1898553600000','backfill',1898553600000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(25,8,'billing','1898640000000','backfill',1898640000000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(26,8,'billing','1898726400000','backfill',1898726400000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(27,8,'billing','1898812800000','backfill',1898812800000,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(28,9,'billing','1898834400500-38158b65eab352e8','trigger',1898834400500,1898834400500,1898834400500,'',0,1,1,1,NULL,'failed','','http://127.0.0.1:9001/','a',1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(29,9,'billing','1898834400500-38158b65eab352e8','retry',1898834400500,1898834400500,1898834460500,'',0,1,2,1,NULL,'queued','Waiting to retry run 28.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(30,9,'billing','1898834400500-7abad06bc0550831','trigger',1898834400500,1898834400500,1898834400500,'',0,1,1,1,NULL,'queued','Waiting for an earlier run to end.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(31,10,'billing','1898834400500-9d7bb7f6898ae48f','trigger',1898834400500,1898834400500,1898834400500,'',0,1,1,1,NULL,'running','','http://127.0.0.1:9001/','a',1898834400500,1898834400500,NULL,1898834433500,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(32,11,'billing','1898834400500-80cab397fc3e3d3f','trigger',1898834400500,1898834400500,1898834400500,'',0,1,1,1,NULL,'lost','Gone.','http://127.0.0.1:9001/','a',1898834400500,1898834400500,1898834400500,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(33,12,'billing','1898834400500-0fb82ade3dc746dc','trigger',1898834400500,1898834400500,1898834400500,'',0,1,1,1,NULL,'running','Killed by system.','http://127.0.0.1:9001/','a',1898834400500,1898834400500,NULL,1898834402500,0,'killed',NULL,NULL);
INSERT INTO "runs" VALUES(34,13,'idle','1898834400500-241911fd3bc7d931','trigger',1898834400500,1898834400500,1898834400500,'',0,0,1,1,NULL,'queued','Waiting: the app idle has no executors.',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(35,14,'billing','1898834400500-4348d64381b4eb87','trigger',1898834400500,1898834400500,1898834400500,'',0,1,1,1,'http://127.0.0.1:9002/','queued','',NULL,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL);
CREATE TABLE scripts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	job_id BIGINT NOT NULL, 
	language VARCHAR(32) NOT NULL, 
	source TEXT NOT NULL, 
	remark VARCHAR(255) NOT NULL, 
	author VARCHAR(255) NOT NULL, 
	created_at BIGINT NOT NULL
);
CREATE TABLE secrets (
	name VARCHAR(64) NOT NULL, 
	value VARCHAR(255) NOT NULL, 
	CONSTRAINT pk_secrets PRIMARY KEY (name)
);
INSERT INTO "secrets" VALUES('access_token','executor-token');
INSERT INTO "secrets" VALUES('first_admin','670a861832059537e60995b4378c17926629c61219147930');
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
INSERT INTO "users" VALUES(1,'admin','8c6976e5b5410415bde908bd4dee15dfb167a9c873fc4bb8a81f6f2ab448a918','scrypt:32768:8:1$1MwZGMvFCEdA24h9$0fb576297228de41a7163e27dc198b0ecd2263946ef26aaffc67b1e10d25fe998e39c25d0007fa4b29ef2484e222418c3e9059b7abd287f92f1e1873551f75a6',NULL,0,1,'{}',1799073239546,NULL,NULL);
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
INSERT INTO "sqlite_sequence" VALUES('users',1);
INSERT INTO "sqlite_sequence" VALUES('audit',26);
INSERT INTO "sqlite_sequence" VALUES('apps',2);
INSERT INTO "sqlite_sequence" VALUES('job_registry',2);
INSERT INTO "sqlite_sequence" VALUES('jobs',15);
INSERT INTO "sqlite_sequence" VALUES('runs',35);
COMMIT;
