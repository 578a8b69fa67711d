/* What perf events call a file, which on an overlay may be neither what stat nor what /proc does.
 */
#pragma once

#include "recorder/core/mapping.h"

/* Maps the file under an event of its own. Only the device, inode and generation are of use. */
bool perf_identify_file(int fd, struct mapping *seen);
