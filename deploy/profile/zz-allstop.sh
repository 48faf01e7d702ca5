# shellcheck shell=sh
# A login shell sets PATH afresh. Within a job of Allstop's, this puts the job's shims back in front.
# The file's name makes it the last in /etc/profile.d.
if [ -x "${ALLSTOP_DOORS:+${ALLSTOP_DOORS%%:*}/login-path}" ]; then
  PATH=$("${ALLSTOP_DOORS%%:*}/login-path" || printf %s "$PATH")
fi
