/* The files that were looked into, and the sites that were chosen so far. For this folder only. */
#pragma once

#include "probe/plan/choose.h"
#include "probe/plan/points.h"
#include "probe/scan.h"

struct open_file {
	const char *path;
	int fd;
	dev_t device;
	ino_t inode;
	bool is_return_checked;
	struct elf_file elf;
};

struct chooser {
	struct probe_plan *plan;
	const struct probe_setting *setting;
	struct pool strings;
	bool has_command_files;
	struct strings command_files;
	VEC(struct open_file *) files;
	struct probe_sites found; /* for the request in hand */
	VEC(struct chosen_site) chosen;
	struct map tracepoints; /* by name, to their actions shifted, plus 1 */
};

void chooser_free(struct chooser *chooser);
/* Fills in `command_files`, once. */
bool chooser_know_command(struct chooser *chooser, struct error *err);
struct open_file *chooser_open(struct chooser *chooser, const char *path, struct error *err);
bool chooser_add(struct chooser *chooser, const struct request *request, struct probe_site site,
		 struct error *err);
bool triggers_agree(const char *name, uint32_t actions, struct error *err);

/* One for each kind of request. */
bool choose_functions(struct chooser *chooser, const struct request *request, struct error *err);
bool choose_kernel_function(struct chooser *chooser, const struct request *request,
			    struct error *err);
bool choose_by_name(struct chooser *chooser, const struct request *request, bool *is_answered,
		    struct error *err);
