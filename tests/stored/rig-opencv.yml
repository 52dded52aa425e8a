%YAML 1.2
---
M1: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 362., 0., 160., 0., 362., 120., 0., 0., 1. ]
D1: !!opencv-matrix
   rows: 1
   cols: 5
   dt: d
   data: [ 0., 0., 0., 0., 0. ]
M2: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 362., 0., 160., 0., 362., 120., 0., 0., 1. ]
D2: !!opencv-matrix
   rows: 1
   cols: 5
   dt: d
   data: [ 0., 0., 0., 0., 0. ]
R: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 0.92321021700000006, 0., 0.38429532300000002, 0., 1., 0.,
       -0.38429532300000002, 0., 0.92321021700000006 ]
T: !!opencv-matrix
   rows: 3
   cols: 1
   dt: d
   data: [ -196.122931709, 0., 39.189228849000003 ]
image_width: 320
image_height: 240
