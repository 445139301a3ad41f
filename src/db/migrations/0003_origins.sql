ALTER TABLE `profiles` ADD `alias` text;--> statement-breakpoint
ALTER TABLE `profiles` ADD `origin` text;