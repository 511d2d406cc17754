<?xml version='1.0' encoding='utf-8'?>
<testsuites name="nngate" tests="13" time="0.501" failures="0" errors="0">
  <testsuite name="ops: acme==1.0 options-8944fc74 fp32 sim" tests="7" time="0.286" failures="0" errors="0" skipped="4">
    <testcase classname="ops" name="ops/Tanh/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.245">
      <skipped message="known: mismatch at compare: output y, 16 of 16 values differ" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Sinh/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
    <testcase classname="ops" name="ops/Sign/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.005">
      <skipped message="known: unsupported at convert: not on this chip" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Exp/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004">
      <skipped message="known: error at convert: the tiler found no schedule for /scratch/model-17.onnx" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Cos/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.007">
      <skipped message="known: crash at run: killed by SIGSEGV" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/ArgMax/axis0+keepdims0,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.017" />
    <testcase classname="ops" name="ops/ArgMax/axis0+keepdims1,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
  </testsuite>
  <testsuite name="patterns: acme==1.0 options-8944fc74 fp32 sim" tests="1" time="0.004" failures="0" errors="0" skipped="0">
    <testcase classname="patterns" name="patterns/Conv-Relu/1x1,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
  </testsuite>
  <testsuite name="models: acme==1.0 options-8944fc74 fp32 sim" tests="4" time="0.209" failures="0" errors="0" skipped="2">
    <testcase classname="models" name="models/tiny,onnx==1.24.0,opset17,batch1,acme,options-8944fc74,fp32,sim" time="0.022" />
    <testcase classname="models" name="models/cut,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.176" />
    <testcase classname="models" name="models/zoo,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.007">
      <skipped message="known: mismatch at compare: output y, 6 of 6 values differ" type="xfail" />
    </testcase>
    <testcase classname="models" name="models/reduced,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.004">
      <skipped message="known: mismatch at compare: output b, 3 of 3 values differ" type="xfail" />
    </testcase>
  </testsuite>
  <testsuite name="spec: acme==1.0 options-8944fc74 fp32 sim" tests="1" time="0.002" failures="0" errors="0" skipped="0">
    <testcase classname="spec" name="spec/test_abs,onnx==1.24.0,opset13,acme,options-8944fc74,fp32,sim" time="0.002" />
  </testsuite>
</testsuites>