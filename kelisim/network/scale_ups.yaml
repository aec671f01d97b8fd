nvswitch-1: {bandwidth: 150 GB/s}
nvswitch-2: {bandwidth: 300 GB/s}
nvswitch-3: {bandwidth: 450 GB/s, reduces: true}
nvswitch-4: {bandwidth: 900 GB/s, reduces: true}
nvl72: {bandwidth: 900 GB/s, reduces: true}
nvlink-mesh-a100: {bandwidth: 300 GB/s, topology: full, wired_for: 4}
nvlink-mesh-gh200: {bandwidth: 450 GB/s, topology: full, wired_for: 4}
infinity-fabric-mi300x: {bandwidth: 448 GB/s, topology: full, wired_for: 8}
infinity-fabric-mi250: {bandwidth: 350 GB/s, topology: full, wired_for: 8}
gaudi2-mesh: {bandwidth: 262.5 GB/s, topology: full, wired_for: 8}
sn40l-links: {bandwidth: 200 GB/s, topology: full, wired_for: 8}
pcie: {over_pcie: true}
