AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: nodetide rents EC2 machines for an HPC scheduler, and sees that none outlives its use.

# Clients derive the names of the table, the queues and the bucket from the stack's name
# (shared/nodetide/backends/aws/names.py). The local runner reads this file too.

# CloudFormation takes no YAML aliases or merge keys. SAM expands them as it packages the functions.
Metadata:
  cfn-lint: {config: {ignore_checks: [W1100, W1101]}}

Parameters:
  InstanceRoleArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The roles behind your templates' instance profiles. Until its role is listed, a template with a profile launches nothing.
  AlarmEmail:
    Type: String
    AllowedPattern: 'none|[^@\s,]+@[^@\s,]+'
    ConstraintDescription: must be one address to mail alarms to, or "none" if you will subscribe to AlarmTopicArn yourself
    Description: Who is told of a machine that will not end. An address, or "none" to subscribe to the topic yourself.
  DnsZoneId:
    Type: String
    Default: ""
    AllowedPattern: "[A-Z0-9]{0,32}"
    Description: A private Route 53 zone in which to name the members of applications.
  DnsZoneName:
    Type: String
    Default: "*"
    AllowedPattern: "\\*|[a-z0-9_-]+(\\.[a-z0-9_-]+)*"
    Description: That zone's name, with no final dot. It narrows which records the stack has the right to change.
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    Description: A permissions boundary for the functions' roles.
  KmsKeyArn:
    Type: String
    Default: ""
    Description: Your own key for the table, the queues and the archive. Empty leaves the keys to AWS.
  VolumeKeyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Your own keys that encrypt the machines' images or volumes.
  ImageParameterArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Your own Systems Manager parameters that templates may give as imageId. An ARN may end in *.
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Subnets to run the functions in. Empty runs them outside any VPC.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: The functions' security groups. Needed with SubnetIds.
  SecretArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The secrets in Secrets Manager that providers' credentials may refer to. Empty allows none.
  ProviderRegions:
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "([a-z]+(-[a-z]+)+-[0-9]+)?"
    Description: The other regions of this account in which providers may launch. Keep one listed until its machines are gone.
  ProviderRoleArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The roles that providers may give as roleArn. Keep one listed until its machines are gone.
  EventAccounts:
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "([0-9]{12})?"
    Description: The accounts, this one too, that forward EC2's events with infra/aws/forward-events.yaml.
  CallIn:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to make the public endpoint that templates with callIn need.
  CallInConcurrency:
    Type: Number
    Default: 0 # A new account has none to reserve.
    MinValue: 0
    Description: The concurrency reserved for that endpoint, which is also its limit. 0 sets none.
  Dashboard:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to make a CloudWatch dashboard, and publish agents' gauges for it. See docs/performance.md.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365, 731, 1827, 3653]
    Description: How long the functions' logs are kept.

Conditions:
  HasInstanceRoles: !Not [!Equals [!Join ["", !Ref InstanceRoleArns], ""]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, none]]
  HasDnsZone: !Not [!Equals [!Ref DnsZoneId, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasVolumeKeys: !Not [!Equals [!Join ["", !Ref VolumeKeyArns], ""]]
  HasImageParameters: !Not [!Equals [!Join ["", !Ref ImageParameterArns], ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  HasSecrets: !Not [!Equals [!Join ["", !Ref SecretArns], ""]]
  HasRegions: !Not [!Equals [!Join ["", !Ref ProviderRegions], ""]]
  HasRoles: !Not [!Equals [!Join ["", !Ref ProviderRoleArns], ""]]
  HasForwarding: !Not [!Equals [!Join ["", !Ref EventAccounts], ""]]
  HasCallIn: !Equals [!Ref CallIn, "true"]
  HasDashboard: !Equals [!Ref Dashboard, "true"]
  LimitsCallIn: !Not [!Equals [!Ref CallInConcurrency, "0"]]

Globals:
  Function:
    Runtime: python3.13 # The Makefile builds for this version and architecture.
    Architectures: [x86_64]
    Handler: handler.handler
    MemorySize: 512
    Environment:
      Variables:
        NODETIDE_STACK: !Ref AWS::StackName
        NODETIDE_REGION: !Ref AWS::Region
        NODETIDE_ACCOUNT: !Ref AWS::AccountId
        NODETIDE_DNS_ZONE: !Ref DnsZoneId
        MALLOC_ARENA_MAX: "1" # Or each thread that lists machines keeps a heap, and memory grows with each pass.
    VpcConfig: !If
      - InVpc
      - SubnetIds: !Ref SubnetIds
        SecurityGroupIds: !Ref SecurityGroupIds
      - !Ref AWS::NoValue

Resources:
  # Functions. Lambda's loop detection would drop messages of a chain that it merely suspects, so the three that
  # send to their own queues turn it off, and bound their chains themselves. No trigger has a batching window,
  # which can hold a message for 20 s. Requests and returns come singly, so that none waits for another's provider.

  CreateRequestFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      CodeUri: functions/create_request
      Timeout: 90
      RecursiveLoop: Allow
      Role: !GetAtt CreateRequestRole.Arn
      LoggingConfig: {LogGroup: !Ref CreateRequestLogs}
      Environment:
        Variables:
          NODETIDE_CALL_IN_URL: !If
            - HasCallIn
            - &url !Sub https://${CallInApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}/${CallInStage}/
            - ""
          NODETIDE_CALL_IN_KEY: !If [HasCallIn, !Sub "secretsmanager:${CallInKey}", ""]
      Events:
        Requests:
          Type: SQS
          Properties:
            Queue: !GetAtt RequestsQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 4}

  ReconcileStatusFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      CodeUri: functions/reconcile_status
      Timeout: 120
      RecursiveLoop: Allow
      Role: !GetAtt ReconcileStatusRole.Arn
      LoggingConfig: {LogGroup: !Ref ReconcileStatusLogs}
      Environment:
        Variables:
          NODETIDE_DASHBOARD: !Ref Dashboard
          # It cannot read the key. A pass only notes that there is one, for a push to check.
          NODETIDE_CALL_IN_KEY: !If [HasCallIn, !Sub "secretsmanager:${CallInKey}", ""]
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60} # The next tick is the retry.
      Events:
        Events:
          Type: SQS
          Properties:
            Queue: !GetAtt EventsQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
        Timer:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)
            Description: !Sub Works on ${Table}. # So that it starts once that exists.

  TerminateNodesFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      CodeUri: functions/terminate_nodes
      Timeout: 90
      RecursiveLoop: Allow
      Role: !GetAtt TerminateNodesRole.Arn
      LoggingConfig: {LogGroup: !Ref TerminateNodesLogs}
      Environment:
        Variables:
          NODETIDE_ALARMS: !Ref AlarmTopic
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60} # The next tick is the retry.
      Events:
        Terminations:
          Type: SQS
          Properties:
            Queue: !GetAtt TerminationsQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
        Timer:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)
            Description: !Sub Works on ${Table}. # So that it starts once that exists.

  ArchiveHistoryFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      CodeUri: functions/archive_history
      Timeout: 300
      Role: !GetAtt ArchiveHistoryRole.Arn
      LoggingConfig: {LogGroup: !Ref ArchiveHistoryLogs}
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60} # The next tick is the retry.
      Events:
        Timer:
          Type: Schedule
          Properties:
            Schedule: rate(1 hour)
            Description: !Sub Works on ${Table}. # So that it starts once that exists.

  CreateRequestLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /nodetide/${AWS::StackName}/create_request
      RetentionInDays: !Ref LogRetentionDays

  ReconcileStatusLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /nodetide/${AWS::StackName}/reconcile_status
      RetentionInDays: !Ref LogRetentionDays

  TerminateNodesLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /nodetide/${AWS::StackName}/terminate_nodes
      RetentionInDays: !Ref LogRetentionDays

  ArchiveHistoryLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /nodetide/${AWS::StackName}/archive_history
      RetentionInDays: !Ref LogRetentionDays

  # The call-in endpoint. Anybody can reach it, and it acts only for a caller that has an attempt's secret.
  # It is a REST API, because many regions have no Function URLs, and `sam deploy` there cannot update a stack
  # that so much as names one.

  CallInFunction:
    Type: AWS::Serverless::Function
    Condition: HasCallIn
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      CodeUri: functions/call_in
      Timeout: 30
      Role: !GetAtt CallInRole.Arn
      LoggingConfig: {LogGroup: !Ref CallInLogs}
      Environment:
        Variables:
          NODETIDE_CALL_IN_KEY: !Sub secretsmanager:${CallInKey}
      ReservedConcurrentExecutions: !If [LimitsCallIn, !Ref CallInConcurrency, !Ref AWS::NoValue]

  CallInApi:
    Type: AWS::ApiGateway::RestApi
    Condition: HasCallIn
    Properties:
      Name: !Sub ${AWS::StackName}-call-in
      EndpointConfiguration: {Types: [REGIONAL]} # GovCloud and China have no other public kind.

  CallInMethod:
    Type: AWS::ApiGateway::Method
    Condition: HasCallIn
    Properties:
      RestApiId: !Ref CallInApi
      ResourceId: !GetAtt CallInApi.RootResourceId
      HttpMethod: ANY
      AuthorizationType: NONE
      Integration:
        Type: AWS_PROXY
        IntegrationHttpMethod: POST
        Uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${CallInFunction.Arn}/invocations

  CallInDeployment: # A snapshot of the method. If that changes, give this a new name.
    Type: AWS::ApiGateway::Deployment
    Condition: HasCallIn
    DependsOn: [CallInMethod, CallInPermission]
    Properties:
      RestApiId: !Ref CallInApi

  CallInStage:
    Type: AWS::ApiGateway::Stage
    Condition: HasCallIn
    Properties:
      RestApiId: !Ref CallInApi
      DeploymentId: !Ref CallInDeployment
      StageName: call-in
      MethodSettings: # So that a flood of calls cannot take the concurrency that the other functions need.
        - {ResourcePath: "/*", HttpMethod: "*", ThrottlingRateLimit: 50, ThrottlingBurstLimit: 100}

  CallInPermission:
    Type: AWS::Lambda::Permission
    Condition: HasCallIn
    Properties:
      FunctionName: !Ref CallInFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${CallInApi}/*

  CallInKey:
    Type: AWS::SecretsManager::Secret
    Condition: HasCallIn
    Properties:
      Description: nodetide derives the secrets with which machines call in from this key.
      GenerateSecretString: {PasswordLength: 64, ExcludePunctuation: true}

  CallInLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasCallIn
    Properties:
      LogGroupName: !Sub /nodetide/${AWS::StackName}/call_in
      RetentionInDays: !Ref LogRetentionDays

  # State

  # A roll-back leaves the table, and it would be in the way of the next try. So it is made after what may well
  # fail, for lack of a right, a quota or a good parameter. Policies spell out its ARN for that reason.
  Table:
    Type: AWS::DynamoDB::Table
    DependsOn:
      - CreateRequestFunctionRequests
      - ReconcileStatusFunctionEvents
      - TerminateNodesFunctionTerminations
      - ArchiveHistoryFunction
      - ArchiveBucketPolicy
      - StateChangeRule
      - SchedulerHostPolicy
      - NoPassAlarm
    DeletionPolicy: Retain # Even when a create fails: its roll-back could not delete a protected table.
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Sub ${AWS::StackName}-state
      DeletionProtectionEnabled: true
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: !If
        - HasKey
        - {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}
        - !Ref AWS::NoValue

  ArchiveBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${AWS::StackName}-${AWS::AccountId}-${AWS::Region}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            - BucketKeyEnabled: true
              ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
            - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}

  ArchiveBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref ArchiveBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt ArchiveBucket.Arn, !Sub "${ArchiveBucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  # Queues. Each visibility timeout is six times its function's timeout.

  RequestsQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-requests
      VisibilityTimeout: 540
      RedrivePolicy: {deadLetterTargetArn: !GetAtt RequestsDeadLetters.Arn, maxReceiveCount: 5}
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  RequestsDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-requests-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  EventsQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-events
      VisibilityTimeout: 720
      RedrivePolicy: {deadLetterTargetArn: !GetAtt EventsDeadLetters.Arn, maxReceiveCount: 5}
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  EventsDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-events-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  TerminationsQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-terminations
      VisibilityTimeout: 540
      RedrivePolicy: {deadLetterTargetArn: !GetAtt TerminationsDeadLetters.Arn, maxReceiveCount: 5}
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  TerminationsDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-terminations-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # EC2's events carry no tags, so these rules match every instance in the account and region.

  StateChangeRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [running, stopped, shutting-down, terminated]
      Targets:
        - {Id: events, Arn: !GetAtt EventsQueue.Arn}

  SpotWarningRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Spot Instance Interruption Warning]
      Targets:
        - {Id: events, Arn: !GetAtt EventsQueue.Arn}

  # Other regions and accounts send theirs here. EventBridge itself writes an event's account and region, which
  # is how it is matched to a provider, and lets nobody else use the source aws.ec2.

  ForwardedEvents:
    Type: AWS::Events::EventBus
    Condition: HasForwarding
    Properties:
      Name: !Sub ${AWS::StackName}-forwarded
      Policy:
        Version: "2012-10-17"
        Statement:
          - Sid: Forwarders
            Effect: Allow
            Principal: {AWS: !Ref EventAccounts}
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/${AWS::StackName}-forwarded

  ForwardedRule:
    Type: AWS::Events::Rule
    Condition: HasForwarding
    Properties:
      EventBusName: !Ref ForwardedEvents
      EventPattern:
        source: [aws.ec2]
        account: !Ref EventAccounts
        detail-type: [EC2 Instance State-change Notification, EC2 Spot Instance Interruption Warning]
      Targets:
        - {Id: events, Arn: !GetAtt EventsQueue.Arn}

  EventsQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    DependsOn: Table # No event is let in until it can be handled.
    Properties:
      Queues: [!Ref EventsQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt EventsQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt StateChangeRule.Arn
                  - !GetAtt SpotWarningRule.Arn
                  - !If [HasForwarding, !GetAtt ForwardedRule.Arn, !Ref AWS::NoValue]

  # Roles. `make test-iam` holds each one against the calls that its function makes, and some that it must not.

  CreateRequestRole:
    Type: AWS::IAM::Role
    Properties: &role
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: !If
        - InVpc
        - [!Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"]
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: function
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Log
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt CreateRequestLogs.Arn
              - &secrets !If
                - HasSecrets
                - Sid: ProviderSecrets
                  Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Ref SecretArns
                - !Ref AWS::NoValue
              - &table
                Sid: Table
                Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:DeleteItem
                Resource: &table-arn !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}-state
              - Sid: Consume
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt RequestsQueue.Arn
              - Sid: Send
                Effect: Allow
                Action: sqs:SendMessage
                Resource: [!GetAtt RequestsQueue.Arn, !GetAtt TerminationsQueue.Arn]
              - Sid: Look
                Effect: Allow
                Action:
                  - ec2:DescribeCapacityReservations
                  - ec2:DescribeHosts
                  - ec2:DescribeImages
                  - ec2:DescribeInstances
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeLaunchTemplateVersions
                  - ec2:DescribePlacementGroups
                  - ec2:DescribeSpotPriceHistory
                  - ec2:DescribeSubnets
                  - pricing:GetProducts
                Resource: "*"
              - Sid: LaunchOnlyWithOurTag
                Effect: Allow
                Action: [ec2:RunInstances, ec2:CreateFleet]
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"aws:RequestTag/nodetide:stack": !Ref AWS::StackName}
              # Any account: images, subnets and reservations can be shared.
              - Sid: LaunchFrom
                Effect: Allow
                Action: [ec2:RunInstances, ec2:CreateFleet]
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:dedicated-host/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:elastic-gpu/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:image/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:key-pair/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:secondary-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:secondary-subnet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:snapshot/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*
                  - !Sub arn:${AWS::Partition}:elastic-inference:${AWS::Region}:*:elastic-inference-accelerator/*
              # EC2 checks these again at each start.
              - Sid: RunUnderLicensesAndInGroups
                Effect: Allow
                Action: [ec2:RunInstances, ec2:StartInstances]
                Resource:
                  - !Sub arn:${AWS::Partition}:license-manager:${AWS::Region}:*:license-configuration:*
                  - !Sub arn:${AWS::Partition}:resource-groups:${AWS::Region}:*:group/* # Of reservations or hosts.
              - Sid: ResolvePublicImageNames
                Effect: Allow
                Action: ssm:GetParameters
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
              - !If
                - HasImageParameters
                - Sid: ResolveOwnImageNames
                  Effect: Allow
                  Action: ssm:GetParameters
                  Resource: !Ref ImageParameterArns
                - !Ref AWS::NoValue
              - Sid: MakeLaunchTemplates
                Effect: Allow
                Action: ec2:CreateLaunchTemplate
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*
                Condition:
                  StringEquals: {"aws:RequestTag/nodetide:stack": !Ref AWS::StackName}
              # Tagging an existing instance would make a stranger's machine ours to end.
              - Sid: TagOnlyOnCreate
                Effect: Allow
                Action: ec2:CreateTags
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:secondary-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*
                Condition:
                  StringEquals:
                    ec2:CreateAction: [RunInstances, CreateFleet, CreateLaunchTemplate]
              - Sid: Restart
                Effect: Allow
                Action: ec2:StartInstances
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"aws:ResourceTag/nodetide:stack": !Ref AWS::StackName}
              - &roles !If
                - HasRoles
                - Sid: ProviderRoles
                  Effect: Allow
                  Action: sts:AssumeRole
                  Resource: !Ref ProviderRoleArns
                - !Ref AWS::NoValue
              - !If
                - HasRegions
                - Sid: LaunchElsewhere
                  Effect: Allow
                  Action: [ec2:RunInstances, ec2:CreateFleet, ec2:CreateLaunchTemplate]
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                      "aws:RequestTag/nodetide:stack": !Ref AWS::StackName
                - !Ref AWS::NoValue
              - !If
                - HasRegions
                - Sid: LaunchFromElsewhere
                  Effect: Allow
                  Action: [ec2:RunInstances, ec2:CreateFleet, ec2:StartInstances]
                  NotResource: !Sub arn:${AWS::Partition}:ec2:*:*:instance/*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                - !Ref AWS::NoValue
              - !If
                - HasRegions
                - Sid: TagOnCreateElsewhere
                  Effect: Allow
                  Action: ec2:CreateTags
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:*:*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                      ec2:CreateAction: [RunInstances, CreateFleet, CreateLaunchTemplate]
                - !Ref AWS::NoValue
              - !If
                - HasRegions
                - Sid: RestartElsewhere
                  Effect: Allow
                  Action: ec2:StartInstances
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                      "aws:ResourceTag/nodetide:stack": !Ref AWS::StackName
                - !Ref AWS::NoValue
              - !If
                - HasRegions
                - Sid: ResolveImageNamesElsewhere
                  Effect: Allow
                  Action: ssm:GetParameters
                  Resource: !Sub arn:${AWS::Partition}:ssm:*::parameter/aws/service/*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                - !Ref AWS::NoValue
              - Sid: FirstSpotOrFleet
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/*
                Condition:
                  StringEquals:
                    iam:AWSServiceName: [spot.amazonaws.com, ec2fleet.amazonaws.com]
              - !If
                - HasCallIn
                - Sid: CallInKey
                  Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Ref CallInKey
                - !Ref AWS::NoValue
              - !If
                - HasInstanceRoles
                - Sid: PassInstanceRoles
                  Effect: Allow
                  Action: iam:PassRole
                  Resource: !Ref InstanceRoleArns
                  Condition:
                    StringEquals:
                      iam:PassedToService: [ec2.amazonaws.com, ec2.amazonaws.com.cn]
                - !Ref AWS::NoValue
              - !If
                - HasVolumeKeys
                - Sid: VolumeKeys
                  Effect: Allow
                  Action:
                    - kms:CreateGrant
                    - kms:Decrypt
                    - kms:DescribeKey
                    - kms:GenerateDataKeyWithoutPlaintext
                    - kms:ReEncryptFrom
                    - kms:ReEncryptTo
                  Resource: !Ref VolumeKeyArns
                  Condition: !If
                    - HasRegions
                    - StringLike: {"kms:ViaService": ec2.*.amazonaws.com}
                    - StringEquals:
                        kms:ViaService: !Sub ec2.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue
              - !If
                - HasDnsZone
                - Sid: DnsDomain
                  Effect: Allow
                  Action: route53:GetHostedZone
                  Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${DnsZoneId}
                - !Ref AWS::NoValue
              - &key !If
                - HasKey
                - Sid: Key
                  Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService:
                        - !Sub dynamodb.${AWS::Region}.amazonaws.com
                        - !Sub sqs.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue

  ReconcileStatusRole:
    Type: AWS::IAM::Role
    Properties:
      <<: *role
      Policies:
        - PolicyName: function
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Log
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ReconcileStatusLogs.Arn
              - *secrets
              - *table
              - Sid: Consume
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt EventsQueue.Arn
              - Sid: Send
                Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt RequestsQueue.Arn
                  - !GetAtt EventsQueue.Arn
                  - !GetAtt TerminationsQueue.Arn
              - Sid: ReadDeadLetters
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt EventsDeadLetters.Arn
              - Sid: Look
                Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus, ec2:DescribeCapacityReservations]
                Resource: "*"
              - &list-archive
                Sid: ListArchive
                Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt ArchiveBucket.Arn
              - Sid: ReadArchive # To count a budget that its push could not.
                Effect: Allow
                Action: s3:GetObject
                Resource: !Sub ${ArchiveBucket.Arn}/*
              - !If
                - HasKey
                - Sid: ArchiveKey
                  Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService: !Sub s3.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue
              - Sid: ReadOnlyOurConsoles
                Effect: Allow
                Action: ec2:GetConsoleOutput
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"aws:ResourceTag/nodetide:stack": !Ref AWS::StackName}
              - Sid: LabelOnlyOurs
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"aws:ResourceTag/nodetide:stack": !Ref AWS::StackName}
                  ForAllValues:StringEquals: {"aws:TagKeys": ["nodetide:host"]}
              - *roles
              - !If
                - HasRegions
                - Sid: ReadConsolesElsewhere
                  Effect: Allow
                  Action: ec2:GetConsoleOutput
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                      "aws:ResourceTag/nodetide:stack": !Ref AWS::StackName
                - !Ref AWS::NoValue
              - !If
                - HasRegions
                - Sid: LabelElsewhere
                  Effect: Allow
                  Action: ec2:CreateTags
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                      "aws:ResourceTag/nodetide:stack": !Ref AWS::StackName
                    ForAllValues:StringEquals: {"aws:TagKeys": ["nodetide:host"]}
                - !Ref AWS::NoValue
              - !If
                - HasDnsZone
                - Sid: Dns
                  Effect: Allow
                  Action: [route53:GetHostedZone, route53:ListResourceRecordSets]
                  Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${DnsZoneId}
                - !Ref AWS::NoValue
              - !If
                - HasDnsZone
                - Sid: DnsAddresses # With no UPSERT, no record can be written over unseen.
                  Effect: Allow
                  Action: route53:ChangeResourceRecordSets
                  Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${DnsZoneId}
                  Condition:
                    ForAllValues:StringEquals:
                      route53:ChangeResourceRecordSetsRecordTypes: [A, AAAA, CNAME, TXT]
                      route53:ChangeResourceRecordSetsActions: [CREATE, DELETE]
                    ForAllValues:StringLike:
                      route53:ChangeResourceRecordSetsNormalizedRecordNames:
                        - !Sub "*.*.${AWS::StackName}.${DnsZoneName}" # A member, under its application.
                        - !Sub '\052.${AWS::StackName}.${DnsZoneName}' # The stack's wildcard.
                - !Ref AWS::NoValue
              - *key

  TerminateNodesRole:
    Type: AWS::IAM::Role
    Properties:
      <<: *role
      Policies:
        - PolicyName: function
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Log
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt TerminateNodesLogs.Arn
              - *secrets
              - *table
              - Sid: Consume
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt TerminationsQueue.Arn
              - Sid: Send
                Effect: Allow
                Action: sqs:SendMessage
                Resource: [!GetAtt TerminationsQueue.Arn]
              - Sid: ReplayDeadLetters
                Effect: Allow
                Action:
                  - sqs:ChangeMessageVisibility
                  - sqs:DeleteMessage
                  - sqs:GetQueueAttributes
                  - sqs:ReceiveMessage
                Resource: [!GetAtt RequestsDeadLetters.Arn, !GetAtt TerminationsDeadLetters.Arn]
              - Sid: Look  # It looks at each machine again before it ends it.
                Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus]
                Resource: "*"
              - Sid: AlarmRecipients # For `doctor`.
                Effect: Allow
                Action: sns:ListSubscriptionsByTopic
                Resource: !Ref AlarmTopic
              - *roles
              - !If
                - HasRegions
                - Sid: EndElsewhere
                  Effect: Allow
                  Action: [ec2:TerminateInstances, ec2:StopInstances]
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                      "aws:ResourceTag/nodetide:stack": !Ref AWS::StackName
                - !Ref AWS::NoValue
              - Sid: EndOnlyOurs
                Effect: Allow
                Action: [ec2:TerminateInstances, ec2:StopInstances]
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"aws:ResourceTag/nodetide:stack": !Ref AWS::StackName}
              - *key

  ArchiveHistoryRole:
    Type: AWS::IAM::Role
    Properties:
      <<: *role
      Policies:
        - PolicyName: function
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Log
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ArchiveHistoryLogs.Arn
              - *secrets
              - *table
              - Sid: Archive
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub ${ArchiveBucket.Arn}/*
              - *list-archive
              - Sid: Look
                Effect: Allow
                Action: ec2:DescribeLaunchTemplates
                Resource: "*"
              - *roles
              - !If
                - HasRegions
                - Sid: TidyElsewhere
                  Effect: Allow
                  Action: ec2:DeleteLaunchTemplate
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:launch-template/*
                  Condition:
                    StringEquals:
                      aws:RequestedRegion: !Ref ProviderRegions
                      "aws:ResourceTag/nodetide:stack": !Ref AWS::StackName
                - !Ref AWS::NoValue
              - Sid: TidyOnlyOurs
                Effect: Allow
                Action: ec2:DeleteLaunchTemplate
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*
                Condition:
                  StringEquals: {"aws:ResourceTag/nodetide:stack": !Ref AWS::StackName}
              - !If
                - HasKey
                - Sid: Key
                  Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService:
                        - !Sub dynamodb.${AWS::Region}.amazonaws.com
                        - !Sub s3.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue

  CallInRole:
    Type: AWS::IAM::Role
    Condition: HasCallIn
    Properties:
      <<: *role
      Policies:
        - PolicyName: function
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Log
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt CallInLogs.Arn
              - Sid: CallInKey
                Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref CallInKey
              - Sid: Send
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt EventsQueue.Arn
              - !If
                - HasKey
                - Sid: Key
                  Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService: !Sub sqs.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue

  # Policies to attach to your own roles

  SchedulerHostPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Send commands to nodetide and read its state.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Table
            Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
            Resource: *table-arn
          - Sid: Send
            Effect: Allow
            Action: [sqs:SendMessage, sqs:GetQueueUrl]
            Resource:
              - !GetAtt RequestsQueue.Arn
              - !GetAtt EventsQueue.Arn
              - !GetAtt TerminationsQueue.Arn
          - !If
            - HasKey
            - Sid: Key
              Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArn
              Condition:
                StringEquals:
                  kms:ViaService:
                    - !Sub dynamodb.${AWS::Region}.amazonaws.com
                    - !Sub sqs.${AWS::Region}.amazonaws.com
            - !Ref AWS::NoValue

  AdministratorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Push templates to nodetide, send it commands, and read its history and dead letters.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Table
            Effect: Allow
            Action:
              - dynamodb:GetItem
              - dynamodb:BatchGetItem
              - dynamodb:Query
              - dynamodb:PutItem
              - dynamodb:DeleteItem
            Resource: *table-arn
          - Sid: Send
            Effect: Allow
            Action: [sqs:SendMessage, sqs:GetQueueUrl]
            Resource:
              - !GetAtt RequestsQueue.Arn
              - !GetAtt EventsQueue.Arn
              - !GetAtt TerminationsQueue.Arn
          - Sid: Backlog
            Effect: Allow
            Action: sqs:GetQueueAttributes
            Resource:
              - !GetAtt RequestsQueue.Arn
              - !GetAtt EventsQueue.Arn
              - !GetAtt TerminationsQueue.Arn
          - Sid: DeadLetters
            Effect: Allow
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:GetQueueAttributes
              - sqs:ReceiveMessage
            Resource:
              - !GetAtt RequestsDeadLetters.Arn
              - !GetAtt EventsDeadLetters.Arn
              - !GetAtt TerminationsDeadLetters.Arn
          - Sid: ListArchive
            Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt ArchiveBucket.Arn
          - Sid: ReadArchive
            Effect: Allow
            Action: s3:GetObject
            Resource: !Sub ${ArchiveBucket.Arn}/*
          - *roles
          - Sid: Look # A plan reads the cloud as a pass does.
            Effect: Allow
            Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus, ec2:DescribeCapacityReservations]
            Resource: "*"
          - !If
            - HasKey
            - Sid: Key
              Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArn
              Condition:
                StringEquals:
                  kms:ViaService:
                    - !Sub dynamodb.${AWS::Region}.amazonaws.com
                    - !Sub sqs.${AWS::Region}.amazonaws.com
                    - !Sub s3.${AWS::Region}.amazonaws.com
            - !Ref AWS::NoValue

  # Alarms

  AlarmTopic:
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  # A pass publishes Failures always, and its other findings only while they are above zero.

  StuckTerminationsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: &finding
      AlarmDescription: A machine that should have ended is still there. See docs/runbook.md#stuck-terminations
      Namespace: nodetide
      MetricName: StuckTerminations
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  LatchedBrakesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: Too much of a pool looks wrong, so none of it is ended. See docs/runbook.md#latched-brakes
      MetricName: LatchedBrakes

  OpenBreakersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: A template's machines do not boot or join, or cannot be made, so launches have stopped. See docs/runbook.md#open-breakers
      MetricName: OpenBreakers

  BlockedClaimsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: Unclaimed machines are kept, since their claims may be stuck. See docs/runbook.md#blocked-claims
      MetricName: BlockedClaims
      Statistic: SampleCount
      Threshold: 3 # Passes, of the five in a period.

  StraysAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: Machines are unknown to their scheduler, or are copies of ours. See docs/runbook.md#strays
      MetricName: Strays

  SilentAgentsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: A scheduler has machines, and its agent sends no reports. See docs/runbook.md#silent-agents
      MetricName: SilentAgents

  HeldMachinesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: Machines bill with no work past their timeouts, and cannot be ended. See docs/runbook.md#held-machines
      MetricName: HeldMachines
      Statistic: SampleCount
      Threshold: 3 # Passes, of the five in a period.

  ImpairedMachinesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: Machines fail the cloud's checks, or are to be retired. See docs/runbook.md#impaired-machines
      MetricName: ImpairedMachines

  UnattendedMachinesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: Machines run on that nobody seems to want, or whose budget is spent. See docs/runbook.md#unattended-machines
      MetricName: UnattendedMachines

  BudgetAlertsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: A budget has reached a threshold of its alertAt. See docs/runbook.md#budget-alerts
      MetricName: BudgetAlerts

  UnreadableRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: A record is garbled, or from a newer release. See docs/runbook.md#unreadable-records
      MetricName: UnreadableRecords

  LostTableAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: The table was lost, so terminations are paused. See docs/runbook.md#lost-table
      MetricName: LostTable

  PausedTerminationsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: Terminations have been paused for an hour. See docs/runbook.md#paused-terminations
      MetricName: PausedTerminations
      EvaluationPeriods: 13 # The first and the last may be only begun.

  FailuresAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: A listing or a step failed in every pass for five minutes. See docs/runbook.md#failures
      MetricName: Failures
      Statistic: Minimum

  NoPassAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *finding
      AlarmDescription: No pass has finished for five to ten minutes. See docs/runbook.md#no-pass
      MetricName: Failures
      Statistic: SampleCount
      # With data missing, CloudWatch looks some periods further back for any. Short ones keep that brief.
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching

  RequestsDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: &dead
      <<: *finding
      AlarmDescription: A message on the requests queue was given up on. See docs/runbook.md#dead-letters
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt RequestsDeadLetters.QueueName}]

  EventsDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *dead
      AlarmDescription: A message on the events queue was given up on. See docs/runbook.md#dead-letters
      Dimensions: [{Name: QueueName, Value: !GetAtt EventsDeadLetters.QueueName}]

  TerminationsDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *dead
      AlarmDescription: A message on the terminations queue was given up on. See docs/runbook.md#dead-letters
      Dimensions: [{Name: QueueName, Value: !GetAtt TerminationsDeadLetters.QueueName}]

  CreateRequestErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: &errors
      <<: *finding
      AlarmDescription: create_request failed or timed out. See docs/runbook.md#errors
      Namespace: AWS/Lambda
      MetricName: Errors
      Statistic: Sum
      Dimensions: [{Name: FunctionName, Value: !Ref CreateRequestFunction}]

  ReconcileStatusErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *errors
      AlarmDescription: reconcile_status failed or timed out. See docs/runbook.md#errors
      Dimensions: [{Name: FunctionName, Value: !Ref ReconcileStatusFunction}]

  TerminateNodesErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *errors
      AlarmDescription: terminate_nodes failed or timed out. See docs/runbook.md#errors
      Dimensions: [{Name: FunctionName, Value: !Ref TerminateNodesFunction}]

  ArchiveHistoryErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *errors
      AlarmDescription: archive_history failed or timed out. See docs/runbook.md#errors
      Dimensions: [{Name: FunctionName, Value: !Ref ArchiveHistoryFunction}]

  CallInErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCallIn
    Properties:
      <<: *errors
      AlarmDescription: call_in failed or timed out. See docs/runbook.md#errors
      Dimensions: [{Name: FunctionName, Value: !Ref CallInFunction}]

  CallInRefusalsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCallIn
    Properties:
      <<: *errors
      AlarmDescription: call_in could not queue a call. See docs/runbook.md#errors
      Namespace: AWS/ApiGateway
      MetricName: 5XXError
      Dimensions: [{Name: ApiName, Value: !Sub "${AWS::StackName}-call-in"}]

  Overview:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region} # An account's regions share these names.
      DashboardBody: !Sub |
        {"start": "-PT12H", "widgets": [
          {"type": "alarm", "width": 24, "height": 4, "properties": {
            "title": "Alarms (see docs/runbook.md)", "sortBy": "stateUpdatedTimestamp", "alarms": [
              "${StuckTerminationsAlarm.Arn}", "${LatchedBrakesAlarm.Arn}",
              "${OpenBreakersAlarm.Arn}", "${BlockedClaimsAlarm.Arn}",
              "${StraysAlarm.Arn}", "${SilentAgentsAlarm.Arn}",
              "${HeldMachinesAlarm.Arn}", "${ImpairedMachinesAlarm.Arn}",
              "${UnattendedMachinesAlarm.Arn}", "${BudgetAlertsAlarm.Arn}",
              "${UnreadableRecordsAlarm.Arn}", "${LostTableAlarm.Arn}",
              "${PausedTerminationsAlarm.Arn}", "${FailuresAlarm.Arn}",
              "${NoPassAlarm.Arn}", "${RequestsDeadLettersAlarm.Arn}",
              "${EventsDeadLettersAlarm.Arn}", "${TerminationsDeadLettersAlarm.Arn}",
              "${CreateRequestErrorsAlarm.Arn}", "${ReconcileStatusErrorsAlarm.Arn}",
              "${TerminateNodesErrorsAlarm.Arn}", "${ArchiveHistoryErrorsAlarm.Arn}"]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Working machines", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              [{"expression": "SEARCH('{nodetide,Stack,Scheduler,Template} Stack=\"${AWS::StackName}\" MetricName=\"Working\"', 'Maximum', 60)", "id": "working"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Coming and going", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              [{"expression": "SEARCH('{nodetide,Stack,Scheduler,Template} Stack=\"${AWS::StackName}\" MetricName=\"Requested\"', 'Maximum', 60)", "id": "requested"}],
              [{"expression": "SEARCH('{nodetide,Stack,Scheduler,Template} Stack=\"${AWS::StackName}\" MetricName=\"Draining\"', 'Maximum', 60)", "id": "draining"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Waiting jobs", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              [{"expression": "SEARCH('{nodetide,Stack,Scheduler,Template} Stack=\"${AWS::StackName}\" MetricName=\"WaitingDemand\"', 'Maximum', 60)", "id": "waitingdemand"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Findings", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["nodetide", "Failures", "Stack", "${AWS::StackName}"],
              ["nodetide", "StuckTerminations", "Stack", "${AWS::StackName}"],
              ["nodetide", "LatchedBrakes", "Stack", "${AWS::StackName}"],
              ["nodetide", "OpenBreakers", "Stack", "${AWS::StackName}"],
              ["nodetide", "BlockedClaims", "Stack", "${AWS::StackName}"],
              ["nodetide", "Strays", "Stack", "${AWS::StackName}"],
              ["nodetide", "SilentAgents", "Stack", "${AWS::StackName}"],
              ["nodetide", "HeldMachines", "Stack", "${AWS::StackName}"],
              ["nodetide", "ImpairedMachines", "Stack", "${AWS::StackName}"],
              ["nodetide", "UnattendedMachines", "Stack", "${AWS::StackName}"],
              ["nodetide", "BudgetAlerts", "Stack", "${AWS::StackName}"],
              ["nodetide", "UnreadableRecords", "Stack", "${AWS::StackName}"],
              ["nodetide", "LostTable", "Stack", "${AWS::StackName}"],
              ["nodetide", "PausedTerminations", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Oldest message", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${RequestsQueue.QueueName}"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${EventsQueue.QueueName}"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${TerminationsQueue.QueueName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Dead letters", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${RequestsDeadLetters.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${EventsDeadLetters.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${TerminationsDeadLetters.QueueName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Longest run", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["AWS/Lambda", "Duration", "FunctionName", "${CreateRequestFunction}", {"label": "create_request"}],
              ["AWS/Lambda", "Duration", "FunctionName", "${ReconcileStatusFunction}", {"label": "reconcile_status"}],
              ["AWS/Lambda", "Duration", "FunctionName", "${TerminateNodesFunction}", {"label": "terminate_nodes"}],
              ["AWS/Lambda", "Duration", "FunctionName", "${ArchiveHistoryFunction}", {"label": "archive_history"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Errors", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${CreateRequestFunction}", {"label": "create_request"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${ReconcileStatusFunction}", {"label": "reconcile_status"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${TerminateNodesFunction}", {"label": "terminate_nodes"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${ArchiveHistoryFunction}", {"label": "archive_history"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Table units a minute", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
              ["AWS/DynamoDB", "ConsumedReadCapacityUnits", "TableName", "${Table}"],
              ["AWS/DynamoDB", "ConsumedWriteCapacityUnits", "TableName", "${Table}"]]}}
        ]}

  # While the stack has machines, the first try at deleting this fails, and lists them. CloudFormation deletes
  # nothing that it depends on until then, so it depends on everything. Its function has no right to end one.

  DeletionGuard:
    Type: Custom::DeletionGuard
    DependsOn:
      # SAM makes these from the functions' Events and EventInvokeConfig.
      - CreateRequestFunctionRequests
      - ReconcileStatusFunctionEvents
      - ReconcileStatusFunctionEventInvokeConfig
      - ReconcileStatusFunctionTimerPermission
      - TerminateNodesFunctionTerminations
      - TerminateNodesFunctionEventInvokeConfig
      - TerminateNodesFunctionTimerPermission
      - ArchiveHistoryFunctionEventInvokeConfig
      - ArchiveHistoryFunctionTimerPermission
      - ArchiveBucketPolicy
      - EventsQueuePolicy
      - SchedulerHostPolicy
      - AdministratorPolicy
      - StuckTerminationsAlarm
      - LatchedBrakesAlarm
      - OpenBreakersAlarm
      - BlockedClaimsAlarm
      - StraysAlarm
      - SilentAgentsAlarm
      - HeldMachinesAlarm
      - ImpairedMachinesAlarm
      - UnattendedMachinesAlarm
      - BudgetAlertsAlarm
      - UnreadableRecordsAlarm
      - LostTableAlarm
      - PausedTerminationsAlarm
      - FailuresAlarm
      - NoPassAlarm
      - RequestsDeadLettersAlarm
      - EventsDeadLettersAlarm
      - TerminationsDeadLettersAlarm
      - CreateRequestErrorsAlarm
      - ReconcileStatusErrorsAlarm
      - TerminateNodesErrorsAlarm
      - ArchiveHistoryErrorsAlarm
    Properties:
      ServiceToken: !GetAtt ArchiveHistoryFunction.Arn
      ServiceTimeout: 360
      OptionalResources: # DependsOn cannot name a resource that may not exist.
        - !If [HasAlarmEmail, !Ref AlarmSubscription, ""]
        - !If [HasDashboard, !Ref Overview, ""]
        - !If [HasForwarding, !Ref ForwardedRule, ""]
        - !If [HasCallIn, !Ref CallInErrorsAlarm, ""]
        - !If [HasCallIn, !Ref CallInRefusalsAlarm, ""]

Outputs:
  SchedulerHostPolicyArn:
    Description: Attach this to the role of the scheduler's host.
    Value: !Ref SchedulerHostPolicy
  AdministratorPolicyArn:
    Description: Attach this to whoever pushes templates and reads history.
    Value: !Ref AdministratorPolicy
  AlarmTopicArn:
    Description: Every alarm is sent here.
    Value: !Ref AlarmTopic
  CallInUrl:
    Condition: HasCallIn
    Description: Machines must be able to reach this.
    Value: *url
  FunctionRoleArns:
    Description: Give this to infra/aws/provider-role.yaml in another account.
    Value: !Sub ${CreateRequestRole.Arn},${ReconcileStatusRole.Arn},${TerminateNodesRole.Arn},${ArchiveHistoryRole.Arn}
  EventBusArn:
    Condition: HasForwarding
    Description: Give this to infra/aws/forward-events.yaml in another region or account.
    Value: !GetAtt ForwardedEvents.Arn
  DeletionGuardFunction:
    Description: Before it destroys anything, the Terraform module asks this whether there are machines.
    Value: !Ref ArchiveHistoryFunction
  TableName:
    Value: !Ref Table
  ArchiveBucketName:
    Value: !Ref ArchiveBucket
