// The PINDOWN_* variables, with which an operator fits an application to a fabric.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createContext } from 'pindown';
import { readSettings } from '../../dist/api/options.js';
import { withPair } from '../support/connected.js';

function setVariables(t, variables) {
  Object.assign(process.env, variables);
  t.after(() => Object.keys(variables).forEach((name) => delete process.env[name]));
}

function fabricOf(options) {
  const { transport, devices, gidIndex, pkey, trafficClass, serviceLevel } = readSettings(options);
  return [transport, devices?.list.map(Object.values).join(' '), gidIndex, pkey, trafficClass, serviceLevel];
}

test('variables give defaults, and an option outranks them', (t) => {
  setVariables(t, {
    PINDOWN_TRANSPORT: 'auto',
    PINDOWN_DEVICE: 'mlx5_0:2, mlx5_1:1',
    PINDOWN_GID_INDEX: '3',
    PINDOWN_PKEY: '0x8012',
    PINDOWN_TRAFFIC_CLASS: '106',
    PINDOWN_SERVICE_LEVEL: '5',
  });
  assert.deepEqual(fabricOf(), ['auto', 'mlx5_0,2 mlx5_1,1', 3, 0x12, 106, 5]);
  const options = {
    transport: 'rdma',
    device: 'a:1',
    gidIndex: 0,
    pkey: 1,
    trafficClass: 0,
    serviceLevel: 0,
  };
  assert.deepEqual(fabricOf(options), ['rdma', 'a,1', 0, 1, 0, 0]);
});

test('an empty variable counts as unset', (t) => {
  setVariables(t, { PINDOWN_TRANSPORT: '', PINDOWN_DEVICE: ' ', PINDOWN_GID_INDEX: '' });
  assert.deepEqual(fabricOf(), ['rdma', undefined, undefined, undefined, 0, 0]);
});

test('a bad variable is named, unless an option replaces it', (t) => {
  const mistakes = [
    ['PINDOWN_TRANSPORT', 'udp', { transport: 'tcp' }],
    ['PINDOWN_DEVICE', 'mlx5_0,,mlx5_1', { device: 'a' }],
    ['PINDOWN_GID_INDEX', '3rd', { gidIndex: 1 }],
    ['PINDOWN_PKEY', '0x8000', { pkey: 1 }],
    ['PINDOWN_TRAFFIC_CLASS', '256', { trafficClass: 1 }],
    ['PINDOWN_SERVICE_LEVEL', '-1', { serviceLevel: 1 }],
  ];
  for (const [name, value, option] of mistakes) {
    setVariables(t, { [name]: value });
    assert.throws(() => createContext(), { message: new RegExp(`^"${name}" `) });
    createContext(option);
    delete process.env[name];
  }
});

test('PINDOWN_TRANSPORT moves an application that names no transport', (t) => {
  setVariables(t, { PINDOWN_TRANSPORT: 'tcp' });
  return withPair({}, ({ near }) => assert.equal(near.info.transport, 'tcp'));
});
