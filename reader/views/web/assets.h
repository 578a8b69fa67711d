/* The files of web/, which the script `embed` turns into C when tr is built. */
#pragma once

extern const char page_html[], page_style[], page_script[];
extern const char page_script_sha256[]; /* in hexadecimal */
