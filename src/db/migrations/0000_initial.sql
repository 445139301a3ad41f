CREATE TABLE `derivations` (
	`key` text PRIMARY KEY NOT NULL,
	`layers` text NOT NULL,
	`top_layer_id` text NOT NULL
);
--> statement-breakpoint
CREATE INDEX `derivations_by_layer` ON `derivations` (`top_layer_id`);--> statement-breakpoint
CREATE TABLE `events` (
	`id` integer PRIMARY KEY NOT NULL,
	`sandbox_id` text NOT NULL,
	`time` integer NOT NULL,
	`level` text NOT NULL,
	`message` text NOT NULL
);
--> statement-breakpoint
CREATE INDEX `events_by_sandbox` ON `events` (`sandbox_id`);--> statement-breakpoint
CREATE TABLE `facts` (
	`name` text PRIMARY KEY NOT NULL,
	`value` text NOT NULL
);
--> statement-breakpoint
CREATE TABLE `mirrored` (
	`key` text PRIMARY KEY NOT NULL,
	`version` text NOT NULL
);
--> statement-breakpoint
CREATE TABLE `outbox` (
	`key` text PRIMARY KEY NOT NULL,
	`revision` integer NOT NULL
);
--> statement-breakpoint
CREATE TABLE `sandboxes` (
	`id` text PRIMARY KEY NOT NULL,
	`template_id` text NOT NULL,
	`alias` text,
	`snapshot_id` text NOT NULL,
	`captured` integer NOT NULL,
	`run` text,
	`dormant` integer DEFAULT false NOT NULL,
	`parent` text,
	`interruption` text,
	`settings` text NOT NULL,
	`access_token` text NOT NULL,
	`traffic_token` text NOT NULL,
	`started_at` integer NOT NULL,
	`end_at` integer NOT NULL,
	FOREIGN KEY (`snapshot_id`) REFERENCES `snapshots`(`id`) ON UPDATE no action ON DELETE no action
);
--> statement-breakpoint
CREATE INDEX `sandboxes_by_age` ON `sandboxes` (`started_at`,`id`);--> statement-breakpoint
CREATE INDEX `sandboxes_by_token` ON `sandboxes` (`access_token`);--> statement-breakpoint
CREATE INDEX `sandboxes_by_snapshot` ON `sandboxes` (`snapshot_id`);--> statement-breakpoint
CREATE TABLE `snapshot_layers` (
	`snapshot_id` text NOT NULL,
	`layer_id` text NOT NULL,
	PRIMARY KEY(`snapshot_id`, `layer_id`),
	FOREIGN KEY (`snapshot_id`) REFERENCES `snapshots`(`id`) ON UPDATE no action ON DELETE cascade
);
--> statement-breakpoint
CREATE INDEX `layer_users` ON `snapshot_layers` (`layer_id`);--> statement-breakpoint
CREATE TABLE `snapshots` (
	`id` text PRIMARY KEY NOT NULL,
	`manifest` text NOT NULL,
	`state` blob NOT NULL,
	`created_at` integer NOT NULL
);
--> statement-breakpoint
CREATE TABLE `tags` (
	`template_id` text NOT NULL,
	`tag` text NOT NULL,
	`snapshot_id` text NOT NULL,
	`created_at` integer NOT NULL,
	PRIMARY KEY(`template_id`, `tag`),
	FOREIGN KEY (`template_id`) REFERENCES `templates`(`id`) ON UPDATE no action ON DELETE cascade,
	FOREIGN KEY (`snapshot_id`) REFERENCES `snapshots`(`id`) ON UPDATE no action ON DELETE no action
);
--> statement-breakpoint
CREATE INDEX `tags_by_snapshot` ON `tags` (`snapshot_id`);--> statement-breakpoint
CREATE TABLE `templates` (
	`id` text PRIMARY KEY NOT NULL,
	`kind` text NOT NULL,
	`name` text,
	`sandbox_id` text,
	`public` integer DEFAULT false NOT NULL,
	`created_at` integer NOT NULL,
	`updated_at` integer NOT NULL
);
--> statement-breakpoint
CREATE UNIQUE INDEX `templates_name_unique` ON `templates` (`name`);--> statement-breakpoint
CREATE INDEX `templates_by_age` ON `templates` (`kind`,`created_at`,`id`);--> statement-breakpoint
CREATE INDEX `templates_by_sandbox` ON `templates` (`sandbox_id`);