#cloud-config
# A worker that joins its node set as it boots, for an autoscaling group or a spot fleet on AWS, GCP
# or Azure. Replace the package's URL, and the line `allstop join` with the one that this prints:
#
#   allstop token create --set main --reusable --ttl 90d
#
# Any process that can read the machine's user data can read the token. In a set with a cloud
# provider, that lets it join only as the instance that it is on.
write_files:
  - path: /root/allstop-join
    permissions: "0700"
    content: |
      #!/bin/sh
      # After a failure no agent runs, and this file stays so that it can be run again.
      set -e
      curl --fail --location --retry 5 --output /root/allstop.deb https://files.example.org/allstop.deb
      apt-get update
      apt-get -o DPkg::Lock::Timeout=600 install --yes /root/allstop.deb
      allstop join head.example.org:7422 allstop1.PIN.SECRET --cloud aws
      rm /root/allstop.deb "$0"
runcmd:
  - /root/allstop-join
